// Files and other long strings. Each is stored once for its conversation, and rows hold a short reference in its place.
// The task store packs the columns that are declared `packed`, and whoever needs such a column whole calls `unpack`.

export { packRows } from "./pack.ts";
export { readPage } from "./pages.ts";
export { copyReferredValues, deleteContextValues, releaseValues, storeValues } from "./storage.ts";
export { unpack } from "./unpack.ts";
export { LARGE_LENGTH, weigh, weighWhole } from "./references.ts";
