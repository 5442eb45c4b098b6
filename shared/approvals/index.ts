// Deciding approvals, and keeping those about unknown outcomes in step with the ledger. They are stored as tasks' waits.

export { decideApproval, expireApprovals, publicApproval, STATE_AFTER } from "./decide.ts";
export { outcomeRequest, reviewOpenOutcomes } from "./open-outcomes.ts";
