import { copyCheckpointPieces, copyCheckpoints } from "./copy.ts";
import { deleteThread, insertCheckpoint, insertValue, putWrite } from "./tables.ts";

/** The statements that go into the task store's batches. */
export const CHECKPOINT_WRITERS = [
  insertCheckpoint,
  insertValue,
  putWrite,
  copyCheckpoints,
  copyCheckpointPieces,
  deleteThread,
];
