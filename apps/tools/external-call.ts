import { setTimeout as sleep } from "node:timers/promises";
import { readCallApproval } from "../../shared/approvals/approvals.ts";
import { isDatabaseOutage } from "../../shared/db/postgres.ts";
import type { CallOutcome, CallReply } from "../../shared/tools/call-protocol.ts";
import { CUT_OFF, failed, NoReply, type Call, type ToolHost } from "./call.ts";
import { closeEffect, markRunning, openEffect, reopenEffect, withdrawAttempt, type Effect } from "./ledger.ts";
import { checkedOutput, runTool, timedOut, type Admitted } from "./run-tool.ts";
import { pooledDatabase } from "./tool-database.ts";

/** An idempotent call that times out is repeated under its own key, where a model would repeat it under a new one. */
const TIMEOUTS_ALLOWED = 2;
const STORE_RETRY_MS = 200;
const STILL_RUNNING: CallReply = { status: "later", message: "The call is still running" };

/** The intent is stored before the call and the outcome after it. `effect` is the intent of an earlier attempt. */
export async function externalCall(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  effect: Effect | null,
): Promise<CallReply> {
  if (!effect) {
    return (await openEffect(host.db, call, host.leaseMs)) ? attempt(host, call, admitted, 1) : STILL_RUNNING;
  }
  if (effect.running) return STILL_RUNNING;
  const verdict = isIdempotent(call, admitted) ? "run-again" : await askPerson(host, call, admitted, effect);
  if (verdict !== "run-again") return verdict;
  const reopened = await reopenEffect(host.db, call, effect, host.leaseMs);
  return reopened ? attempt(host, call, admitted, effect.attempt + 1) : STILL_RUNNING;
}

function isIdempotent({ tool: { idempotent = false } }: Call, { input }: Admitted): boolean {
  return typeof idempotent === "boolean" ? idempotent : idempotent.when(input);
}

async function attempt(host: ToolHost, call: Call, admitted: Admitted, number: number): Promise<CallReply> {
  const renew = (): void => void markRunning(host.db, call, number, host.leaseMs).catch(() => {});
  let noReply: NoReply | undefined;
  const heartbeat = setInterval(renew, host.leaseMs / 3);
  try {
    const database = pooledDatabase(host.toolDb);
    const end = await runTool(host, call, admitted, database.open);
    const outage = database.close();
    if (end instanceof NoReply) noReply = end;
    else if (typeof end !== "string" && !(outage && end.status === "error")) return await store(host, call, end);
    if (end === "timeout" && isIdempotent(call, admitted) && (number >= TIMEOUTS_ALLOWED || !call.run)) {
      return await store(host, call, timedOut(host, call));
    }
  } finally {
    clearInterval(heartbeat);
  }
  if (noReply) return unanswered(host, call, number, noReply);
  await markRunning(host.db, call, number, 0);
  return call.run ? CUT_OFF : unknownOutcome(call);
}

async function unanswered(host: ToolHost, call: Call, number: number, { sent, message }: NoReply): Promise<CallReply> {
  await (sent ? markRunning(host.db, call, number, 0) : withdrawAttempt(host.db, call, number));
  return sent && !call.run ? unknownOutcome(call) : { status: "later", message };
}

/** Only this process knows the outcome, so it waits for Postgres rather than let a person be asked. */
async function store(host: ToolHost, call: Call, outcome: CallOutcome): Promise<CallReply> {
  for (;;) {
    try {
      return (await closeEffect(host.db, call, outcome)) || !call.run ? outcome : CUT_OFF;
    } catch (error) {
      if (!isDatabaseOutage(error) || call.signal.aborted) throw error;
      await sleep(STORE_RETRY_MS);
    }
  }
}

async function askPerson(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  effect: Effect,
): Promise<CallReply | "run-again"> {
  if (!call.run) return unknownOutcome(call);
  const key = `${call.key}#outcome-${effect.attempt}`;
  const approval = await readCallApproval(host.db, call.scope, key);
  if (!approval || approval.state === "pending") {
    const { name } = call.tool;
    const summary = `${name} was cut off and may have taken effect. Approve to run it again, reject to go on without it, or resolve it with its result`;
    const given = admitted.review.editedArguments ?? call.arguments;
    const request = { kind: "outcome" as const, tool: name, arguments: given, summary };
    return {
      status: "approval",
      key,
      fingerprint: call.fingerprint,
      request,
      expiresInMs: null,
      approvalId: approval?.id,
    };
  }
  if (approval.state === "approved") return "run-again";
  const outcome =
    approval.state === "resolved"
      ? checkedOutput(call, approval.verdict?.result)
      : failed("rejected", `${call.tool.name} was cut off, and a person decided that it must not be called again`);
  return store(host, call, { ...outcome, ...admitted.review, comment: approval.verdict?.comment });
}

function unknownOutcome({ tool }: Call): CallOutcome {
  return failed("outcome_unknown", `${tool.name} was cut off, and may or may not have taken effect`);
}
