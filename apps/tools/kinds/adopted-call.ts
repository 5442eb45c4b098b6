import { markRunning, markUnknown, readEffect, type Effect } from "../../../shared/ledger/index.ts";
import { isTaskOpen } from "../../../shared/tasks/index.ts";
import type { AdoptedTry, AttemptReport, CallMeta, CallReply } from "../../../shared/tools/index.ts";
import { LEASE_LOST, type Admitted, type Call, type ToolHost } from "../call.ts";
import { insteadOfAttempt, STILL_RUNNING, storeEnd, storeIntent } from "./external-call.ts";

// An adopted tool's code runs in its worker. So an attempt at it is taken in parts: the worker asks to begin, says that
// it still runs, and reports the end. No part rests on another's process. A worker that falls silent leaves an intent
// with no outcome, as a tool service that dies does.

const NOTED: CallReply = { status: "later", message: "The report is noted", noted: true };

/** Lets the worker run a call that has passed the gate, once its intent is stored. */
export async function adoptedCall(
  host: ToolHost,
  call: Call,
  { tryId }: AdoptedTry,
  admitted: Admitted,
  effect: Effect | null,
): Promise<CallReply> {
  const proceed: CallReply = { status: "later", message: "The worker may run the tool", proceed: admitted.review };
  if (call.tool.kind === "read") return proceed;
  // This try asks again only because its leave was lost on the way, so its code has not begun.
  if (effect?.tryId === tryId && !effect.outcome) {
    await markRunning(host.db, call, effect.attempt, host.leaseMs);
    return proceed;
  }
  const reply = await insteadOfAttempt(host, call, admitted, effect);
  return reply ?? ((await storeIntent(host, call, admitted, effect)) ? proceed : STILL_RUNNING);
}

/** A report needs no lease, since the task's next run needs the outcome. It may come twice. */
export async function takeReport(
  host: ToolHost,
  { taskId, key }: CallMeta,
  { tryId, idempotent }: AdoptedTry,
  { scope, end }: AttemptReport,
  signal: AbortSignal,
): Promise<CallReply> {
  const { db, leaseMs } = host;
  const call = { scope, key, signal };
  const effect = await readEffect(db, call);
  if (!end) {
    if (effect?.tryId === tryId) await markRunning(db, call, effect.attempt, leaseMs);
    return (await isTaskOpen(db, taskId)) ? NOTED : LEASE_LOST;
  }
  if (effect?.outcome) return effect.outcome;
  // A call that has returned is done, even if a later attempt has begun.
  if (!effect || (effect.tryId !== tryId && end.how !== "returned")) return NOTED;

  // The row no longer says how the attempt before this one ended, so that counts as unknown.
  const before = effect.attempt > 1 ? { attempt: effect.attempt - 1, cause: null, outcome: null } : null;
  const stored = await storeEnd(host, call, { before, idempotent, tryId }, end);
  if (!("unknown" in stored)) return stored.status === "later" ? NOTED : stored;
  await markUnknown(db, call, effect.attempt, { cause: stored.unknown.message, holdMs: 0 });
  return NOTED;
}
