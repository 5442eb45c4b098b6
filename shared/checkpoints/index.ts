// LangGraph's checkpoints in Postgres. Nothing here loads LangGraph itself.

export { copyCheckpoints } from "./copy.ts";
export { deleteThreads, deleteTreeCheckpoints } from "./erase.ts";
export { findInHistory, readHistory } from "./history.ts";
export {
  countUpdates,
  findInterrupted,
  findLatest,
  findNamespaces,
  findStretches,
  findWriters,
  hasCheckpoints,
  readCheckpoints,
  readUpdates,
  stateLeftIn,
  type LeftState,
  type StoredCheckpoint,
} from "./read.ts";
export {
  deleteThread,
  fromHex,
  insertCheckpoint,
  insertValue,
  putWrite,
  toHex,
  type Hex,
  type Located,
  type Serialized,
} from "./tables.ts";
