// Files and other long strings. Each is stored once for its conversation, and rows hold a short reference in its place.
// The task store packs the columns that are declared `packed`, and whoever needs such a column whole calls `unpack`.
// A value that grows, such as a graph's state, is cut into pieces, which its versions share in the same way.

export { BETWEEN_TURNS_MS, CACHE_SIZE, contentCache } from "./cache.ts";
export { digestAhead, digestOf, fingerprintWithFiles } from "./digest.ts";
export { packRows } from "./pack.ts";
export { readPage } from "./pages.ts";
export { hideReferences, isFile, isPlainJson, showReferences } from "./pieces/format.ts";
export { joinValues, MissingPiece } from "./pieces/join.ts";
export { PIECE_WRITERS, PieceWriter } from "./pieces/writer.ts";
export { LARGE_LENGTH, mapStrings, weigh, weighWhole } from "./references.ts";
export { copyReferredValues, deleteContextValues, holdsText, releaseValues, storeValues } from "./storage.ts";
export { unpack } from "./unpack.ts";
