// LangGraph's checkpoints in Postgres. Nothing here loads LangGraph itself.

export { copyCheckpoints, copyCheckpointPieces } from "./copy.ts";
export { deleteThreads, deleteTreeCheckpoints } from "./erase.ts";
export { findInHistory, readHistory } from "./history.ts";
export {
  CHANNEL_KIND,
  CHANNEL_MARK,
  CHECKPOINT_MAP_KEY,
  CHECKPOINTER_KEY,
  DELTA_KIND,
  GRAPH_TASK_SEPARATOR,
  hasGraphTask,
  INTERNAL_CHANNELS,
  INTERRUPT_CHANNEL,
  INTERRUPT_COUNTER,
  isPerCall,
  isWithin,
  NAMESPACE_SEPARATOR,
  NO_INTERRUPT_YET,
  NODE_INPUT,
  nodesIn,
  PREVIOUS_CHANNEL,
  REDUCING_KINDS,
  RESUME_VALUES,
  SCRATCHPAD_KEY,
  TRIGGER_PREFIX,
} from "./langgraph-internals.ts";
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
  type Interrupted,
  type LeftState,
  type StoredCheckpoint,
} from "./read.ts";
export {
  deleteThread,
  fromHex,
  IN_PIECES,
  insertCheckpoint,
  insertValue,
  putWrite,
  textOf,
  toHex,
  type Hex,
  type Located,
  type Serialized,
} from "./tables.ts";
export { CHECKPOINT_WRITERS } from "./writers.ts";
