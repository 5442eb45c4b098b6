// The tool service's record of every call that has an effect.

export {
  announceWrite,
  findSpentReceipts,
  findWritesInDoubt,
  forgetSpentReceipts,
  isSpent,
  settleWrite,
  type AnnouncedWrite,
} from "./announced-writes.ts";
export {
  closeEffect,
  closeWrite,
  deleteOldDirectEffects,
  deleteTreeEffects,
  effectAt,
  effectsIn,
  ENDED_TRANSACTION_STATE,
  LEASE_LOST_STATE,
  markRunning,
  markUnknown,
  OPEN_CALLS,
  openEffect,
  openWrite,
  readEffect,
  reopenEffect,
  withdrawAttempt,
  type CallKey,
  type EarlierAttempt,
  type Effect,
  type WriteLimits,
  type StoredEffect,
} from "./effects.ts";
export {
  closeReceipt,
  deleteReceipts,
  lockEndedTries,
  NO_GUARD_STATE,
  openReceipt,
  prepareReceipts,
  readReceipts,
} from "./receipts.ts";
export {
  countOffRun,
  countRun,
  deleteOldCounts,
  renewRun,
  unfinishedAt,
  type CountedCall,
  type Unfinished,
} from "./unfinished-calls.ts";
