// The tool service's record of every call that has an effect.

export {
  closeEffect,
  deleteOldDirectEffects,
  deleteTreeEffects,
  effectAt,
  effectsIn,
  LEASE_LOST_STATE,
  markRunning,
  markUnknown,
  OPEN_CALLS,
  openEffect,
  readEffect,
  reopenEffect,
  withdrawAttempt,
  type Effect,
  type StoredEffect,
} from "./effects.ts";
export {
  countOffRun,
  countRun,
  deleteOldCounts,
  renewRun,
  unfinishedAt,
  type CountedCall,
  type Unfinished,
} from "./unfinished-calls.ts";
