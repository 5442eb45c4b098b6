import { setTimeout as sleep } from "node:timers/promises";
import { isDatabaseOutage } from "../../../shared/db/index.ts";
import {
  closeEffect,
  markRunning,
  markUnknown,
  openEffect,
  readEffect,
  reopenEffect,
  withdrawAttempt,
  type CallKey,
  type EarlierAttempt,
  type Effect,
} from "../../../shared/ledger/index.ts";
import type { AttemptEnd, CallOutcome, CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, termsOf, type Admitted, type Call, type Failed, type ToolHost } from "../call.ts";
import { runTool, type ToolEnd } from "./run-tool.ts";
import { inTurn, toolDatabase, type ToolDatabase } from "./tool-database.ts";
import { askPerson, decidedOutcome, readQuestion } from "./unknown-outcome.ts";

/** After this many attempts, an idempotent call that still throws or times out fails. A timeout costs far more. */
const MAX_ATTEMPTS = { threw: 5, timeout: 2 };
/** No worker backs off for a direct call, so it waits here, while its client does. */
const FIRST_DIRECT_DELAY_MS = 100;
const STORE_RETRY_MS = 200;
export const STILL_RUNNING: CallReply = { status: "later", message: "The call is still running" };

/** A call as far as storing its outcome needs it. */
type OpenCall = CallKey & Pick<Call, "signal">;

interface Attempt extends Pick<Admitted, "idempotent"> {
  before: EarlierAttempt | null;
  tryId?: string;
  /** Set if the tool lost its database. A task waits that out, however many attempts it takes. */
  outage?: { isWaitedOut: boolean };
}

/**
 * The intent is stored before the call and the outcome after it. `effect` is what an earlier attempt left: no outcome,
 * or a failure that may be tried again.
 */
export async function externalCall(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  effect: Effect | null,
): Promise<CallReply> {
  return (await insteadOfAttempt(host, call, admitted, effect)) ?? attempt(host, call, admitted, effect);
}

/** The reply to a call that may not be attempted, because of what an earlier attempt left. */
export async function insteadOfAttempt(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  effect: Effect | null,
): Promise<CallReply | undefined> {
  if (effect?.running) return STILL_RUNNING;
  if (effect && !effect.outcome) {
    const question = await readQuestion(host, call, effect);
    const decided = question && decidedOutcome(call, admitted, question);
    if (decided) return store(host, call, decided, effect.attempt);
    if (!admitted.idempotent && question?.state !== "approved") return askPerson(host, call, admitted, effect);
  }
  return undefined;
}

/** False if another attempt has begun meanwhile. */
export function storeIntent(host: ToolHost, call: Call, { review }: Admitted, before: Effect | null): Promise<boolean> {
  const { db, leaseMs } = host;
  const intent = {
    arguments: review.editedArguments ?? call.arguments,
    terms: termsOf(call),
    runningForMs: leaseMs,
    tryId: call.adopted?.tryId,
  };
  return before ? reopenEffect(db, call, before, intent) : openEffect(db, call, intent);
}

function attempt(host: ToolHost, call: Call, admitted: Admitted, before: Effect | null): Promise<CallReply> {
  return host.withPlace(call, (placed) =>
    inTurn(host, placed, (connections) =>
      attemptOn(toolDatabase(host, placed, connections), host, placed, admitted, before),
    ),
  );
}

async function attemptOn(
  database: ToolDatabase,
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  before: Effect | null,
): Promise<CallReply> {
  const { db, leaseMs } = host;
  if (!(await storeIntent(host, call, admitted, before))) return STILL_RUNNING;

  const number = (before?.attempt ?? 0) + 1;
  const heartbeat = setInterval(() => void markRunning(db, call, number, leaseMs).catch(() => {}), leaseMs / 3);
  try {
    const end = await runTool(host, call, admitted, database);
    if (end.late) void storeLateResult(host, call, end.late);
    const outage = database.outage ? { isWaitedOut: call.run !== null } : undefined;
    const stored = await storeEnd(host, call, { before, idempotent: admitted.idempotent, outage }, end);
    return "unknown" in stored ? await afterUnknown(host, call, admitted, number, stored.unknown) : stored;
  } finally {
    clearInterval(heartbeat);
  }
}

/** Stores what an attempt's end means for its call, unless that is unknown. */
export async function storeEnd(
  host: ToolHost,
  call: OpenCall,
  { before, idempotent, tryId, outage }: Attempt,
  end: AttemptEnd,
): Promise<CallReply | { unknown: Failed }> {
  const number = (before?.attempt ?? 0) + 1;
  if (end.how === "returned") return store(host, call, done(end.outcome));
  if (end.how === "put-off") {
    await persist(call, () => withdrawAttempt(host.db, call, before, tryId));
    return end.outcome;
  }
  // A tool may wrap a lost connection in a ToolError, though its statement committed.
  if (end.how === "failed" && !outage) return store(host, call, failure(end.outcome, idempotent, before), number);
  const isEndless = end.how === "aborted" || outage?.isWaitedOut;
  const limit = isEndless ? Infinity : MAX_ATTEMPTS[end.how === "timeout" ? "timeout" : "threw"];
  return idempotent && number >= limit ? store(host, call, givenUp(end.outcome), number) : { unknown: end.outcome };
}

/** An idempotent call is repeated under its own key, where a model or a client would repeat it under a new one. */
async function afterUnknown(
  host: ToolHost,
  call: Call,
  admitted: Admitted,
  number: number,
  { code, message: cause }: Failed,
): Promise<CallReply> {
  const { run, signal } = call;
  const repeatsHere = admitted.idempotent && !run && !signal.aborted;
  const delayMs = FIRST_DIRECT_DELAY_MS * 2 ** (number - 1);
  await markUnknown(host.db, call, number, { cause, holdMs: repeatsHere ? delayMs + host.leaseMs : 0 });
  if (run && signal.aborted) return CUT_OFF;
  if (run && admitted.idempotent) return { status: "later", code, message: cause };
  if (repeatsHere) await sleep(delayMs);

  const effect = await readEffect(host.db, call);
  if (effect?.attempt !== number) return STILL_RUNNING;
  if (effect.outcome) return effect.outcome;
  return repeatsHere && !signal.aborted
    ? attempt(host, call, admitted, effect)
    : askPerson(host, call, admitted, effect);
}

/** The call returned, so it is never made again, whatever its result is worth. */
function done(outcome: CallOutcome): CallOutcome {
  if (outcome.status === "ok") return outcome;
  return {
    ...outcome,
    message: `${outcome.message}. The call took effect: do not repeat it`,
    recorded: true,
    done: true,
  };
}

function failure(outcome: Failed, idempotent: boolean, before: EarlierAttempt | null): Failed {
  if (!idempotent) return { ...outcome, recorded: true };
  const earlierMayHaveActed = before && (before.outcome?.status !== "error" || before.outcome.done);
  return earlierMayHaveActed ? { ...outcome, done: true } : outcome;
}

function givenUp(outcome: Failed): Failed {
  return { ...outcome, message: `${outcome.message}. The call may have taken effect`, done: true };
}

/** A call that returns after its time is up, or after a cancel, is done. Its question then needs no person. */
async function storeLateResult(host: ToolHost, call: Call, late: Promise<ToolEnd>): Promise<void> {
  const end = await late;
  if (end.how !== "returned") return;
  await store(host, call, done(end.outcome)).catch((error: unknown) =>
    host.log.warn({ err: error, tool: call.tool.name, taskId: call.caller.taskId }, "a late result was not stored"),
  );
}

/** Gives the outcome that stands, which is another one if that came first. */
async function store(host: ToolHost, call: OpenCall, outcome: CallOutcome, number?: number): Promise<CallReply> {
  if (await persist(call, () => closeEffect(host.db, call, outcome, number))) return outcome;
  return (await readEffect(host.db, call))?.outcome ?? CUT_OFF;
}

/** Only this process knows how the call ended, so it waits for Postgres rather than let a person be asked. */
async function persist<Result>({ signal }: OpenCall, write: () => Promise<Result>): Promise<Result> {
  for (;;) {
    try {
      return await write();
    } catch (error) {
      if (!isDatabaseOutage(error) || signal.aborted) throw error;
      await sleep(STORE_RETRY_MS);
    }
  }
}
