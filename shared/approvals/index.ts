// Deciding approvals, and keeping those about unknown outcomes in step with the ledger. They are stored as tasks' waits.

export { decideApproval, expireApprovals, publicApproval, remindOfApprovals, wasDecidedSo } from "./decide.ts";
export { outcomeRequest, reviewOpenOutcomes } from "./open-outcomes.ts";
export { replyToTask, wasGiven, type Reply } from "./reply.ts";
export { checkMayDecide, decidableBy, mayConfirm, mayDecide } from "./who-decides.ts";
