// Files and other long strings. Each is stored once for its conversation, and rows hold a short reference in its place.
// The task store packs the columns that are declared `packed`, and whoever needs such a column whole calls `unpack`.

export { packRows, type Packed } from "./pack.ts";
export { copyReferredValues, deleteContextValues, releaseValues, storeValues } from "./storage.ts";
export { unpack } from "./unpack.ts";
export { holdsReference, mapStrings, referredLengthIn, weigh, weighWhole } from "./references.ts";
export { digestOf } from "./digest.ts";
export { hideReferences, isFile, isPlainJson, showReferences } from "./pieces/format.ts";
export { joinValues, MissingPiece } from "./pieces/join.ts";
export { PieceWriter, type Lifetime } from "./pieces/writer.ts";
export { BETWEEN_TURNS_MS, CACHE_SIZE, contentCache } from "./cache.ts";
