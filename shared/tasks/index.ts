// Tasks, and the only folder that names their tables.
//
//   model/     the task, its tree and the state machine, with no I/O
//   store/     loads a tree under its lock, commits changes in batches, and announces them
//   commands/  each change that a caller, a worker or maintenance can make
//   queries/   reads
//   tool-limits/  the places under a tool's limits, and the line of tasks that wait for one

export { APPROVAL_EXPIRY_MS } from "../../sdk/approvals/rule.ts";
export { openApproval, releaseApproval, remindOf, settleApproval } from "./commands/approvals.ts";
export { REVIEW_KEY, reviewsApproving, spendReview } from "./commands/reviews.ts";
export { findBranchPoint, type BranchPoint } from "./commands/branch.ts";
export { cancelAll, retryAll, type BulkAction } from "./commands/bulk.ts";
export { claimTask, type Claim, type Terms } from "./commands/claim.ts";
export { eraseContext } from "./commands/erase.ts";
export { expireLeasesOf, findOverdueRuns, reapLease, renewLeases } from "./commands/leases.ts";
export {
  countDispatched,
  dispatchAgain,
  findOldestDispatched,
  offerHeldTasks,
  resumePaused,
} from "./commands/recover.ts";
export {
  CONTEXT_STEP,
  forgetRemoteTasks,
  readRemoteContext,
  readRemoteId,
  recordRemoteId,
  takeOrphans,
  type Orphan,
} from "./commands/remote-tasks.ts";
export { answerQuestion, attachWebhook, cancelTask } from "./commands/respond.ts";
export { deleteExpired } from "./commands/retention.ts";
export { matchSignals, sendSignal, sweepSignals } from "./commands/signals.ts";
export {
  checkEntry,
  noSuchContext,
  retryRef,
  retryTask,
  submissionRef,
  submitTask,
  type Submission,
} from "./commands/submit.ts";
export {
  bringDatesForward,
  bringTimersForward,
  fireTimers,
  startDueRetries,
  timesUntilDue,
} from "./commands/timers.ts";
export { writeRun, type Progress, type RunOutcome } from "./commands/write-run.ts";
export { DEADLINE_EXCEEDED } from "./model/failed-runs.ts";
export { withoutFileBytes, withoutFiles } from "./model/files.ts";
export { CUT_OFF } from "./model/spans.ts";
export { promptOf } from "./model/state-machine.ts";
export {
  askedOf,
  contextKey,
  dataOf,
  refOf,
  timeZoneOf,
  toDataJson,
  type ApprovalRequest,
  type Calls,
  type CallSpan,
  type SpanDetail,
  type SpanRow,
  type StepTiming,
  type TaskRef,
  type TaskRow,
  type Verdict,
} from "./model/task.ts";
export type { Milestone, NewEvent, Outbox } from "./model/tree.ts";
export { addCost, addUsage, NANOS_PER_USD, noUsage, toNanos, usageOf, type ModelReply } from "./model/usage.ts";
export type { NewWait } from "./model/waits.ts";
export { putStep } from "./model/writes.ts";
export {
  findAbandonedCalls,
  findAnsweredOutcomes,
  listApprovals,
  listDueReminders,
  listOverdueApprovals,
  listPendingInContext,
  outcomeKey,
  readApproval,
  readCallApproval,
  type AbandonedCall,
  type ApprovalRow,
} from "./queries/approvals.ts";
export { listContexts, readContext } from "./queries/contexts.ts";
export { readEvents, readLastEvents, readLogExtent, readOwnEvents, type LogExtent } from "./queries/events.ts";
export { findBranchPast, findLastCompleted, findOvertakers, type Completed } from "./queries/kept-state.ts";
export {
  agentsWithOpenTasks,
  countQueued,
  countTasks,
  listOpenTasks,
  listTasks,
  type OpenTask,
} from "./queries/list-tasks.ts";
export { findStillOpen, listLeases, readLoad, readPhases, readRest, sumLoad } from "./queries/load.ts";
export { readMapResults, type MapResults } from "./queries/map-results.ts";
export {
  isTaskOpen,
  leaseStands,
  readCallingTasks,
  readScope,
  type CallApproval,
  type CallingTask,
  type StoredWait,
} from "./queries/runs.ts";
export { publicSignal } from "./queries/signals.ts";
export type { TaskFilter } from "./queries/task-filter.ts";
export {
  ownedBy,
  publicTask,
  readRoots,
  readTask,
  readTaskRow,
  sentTo,
  type RootFacts,
  type StoredTask,
} from "./queries/tasks.ts";
export { readTraceRows, type TracedWait, type TraceRows } from "./queries/trace-rows.ts";
export { historyStart, readHistoryTurns } from "./queries/history-turns.ts";
export { listTurns, readAsked, readExchanges, type Asked } from "./queries/transcripts.ts";
export { forgetOldReceipts } from "./store/receipts.ts";
export { storeInMemory } from "./store/memory-store.ts";
export { KnownTrees } from "./store/known-trees.ts";
export { storeRoutines } from "./store/routines.ts";
export { createTaskStore, STORE_CONNECTIONS, type TaskStore } from "./store/store.ts";
export { advanceLines } from "./tool-limits/lines.ts";
export {
  exchangePlaces,
  updateToolLimits,
  type Grant,
  type PlaceNews,
  type PlaceRequest,
} from "./tool-limits/places.ts";
