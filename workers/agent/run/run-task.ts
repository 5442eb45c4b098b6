import { TaskError, type Agent, type AgentRequest } from "../../../sdk/index.ts";
import { codeOf } from "../../../shared/agents/index.ts";
import { DatabaseUnavailable, isDatabaseOutage, type Queryable } from "../../../shared/db/index.ts";
import { LeaseLost, messageOf } from "../../../shared/errors.ts";
import { unpack } from "../../../shared/large-values/index.ts";
import { longestTimerMs } from "../../../shared/settings/index.ts";
import { owning } from "../../../shared/strays.ts";
import {
  DEADLINE_EXCEEDED,
  matchSignals,
  timeZoneOf,
  writeRun,
  type Claim,
  type NewWait,
  type RunOutcome,
  type Terms,
} from "../../../shared/tasks/index.ts";
import { passedOver } from "../history/divergence.ts";
import { loadStoredState } from "../history/stored-state.ts";
import { resumeIfHasty, spendGrace } from "./hasty-pause.ts";
import { loadProfile, pinProfile } from "./profile.ts";
import { databaseOutage, outcomeOfError } from "./run-failure.ts";
import { Run, type Runtime } from "./run.ts";

const DEFAULT_ATTEMPTS = 3;
const DEFAULT_DEADLINE_MS = 15 * 60_000;

export interface Answer {
  answer: unknown;
  /** From an agent with `returns`. */
  data?: unknown;
}

/** Runs an agent's code for one run, to its answer or to a wait. */
export type Execute = (run: Run) => Promise<Answer | "paused">;

/** One version of an agent, ready to run. */
export interface Code {
  agent: Agent;
  execute: Execute;
}

export interface Assignment extends Code {
  claim: Claim;
  /** Is given the run once it is loaded, so that the worker can end it on a cancel, a lost lease or a shutdown. */
  started(this: void, run: Run): void;
}

export function termsOf(agent: Agent, build: string): Terms {
  const { attempts = DEFAULT_ATTEMPTS, deadlineMs = DEFAULT_DEADLINE_MS, budget } = agent;
  return { ...codeOf(agent, build), attempts, deadlineMs, budget };
}

/** Takes a claimed task to the end of one run, and stores how that ended. */
export async function runTask(runtime: Runtime, db: Queryable, assignment: Assignment): Promise<void> {
  const { task, lease } = assignment.claim;
  const ids = { traceId: task.traceId, taskId: task.id };
  try {
    await runAndStore(runtime, db, assignment).catch((error: unknown) => {
      if (error instanceof LeaseLost || error instanceof DatabaseUnavailable) throw error;
      const outcome = outcomeOfError(isDatabaseOutage(error) ? databaseOutage(error) : error);
      runtime.log.warn({ err: error, ...ids }, "a run could not be loaded or stored");
      return writeRun(runtime.store, task, lease, { events: [], usage: null, rows: [] }, outcome);
    });
  } catch (error) {
    // Either the task is someone else's now, or its lease will expire and recovery will find it.
    if (!(error instanceof LeaseLost)) runtime.log.warn({ err: error, ...ids }, "a run's end was not stored");
  }
}

async function runAndStore(
  runtime: Runtime,
  db: Queryable,
  { agent, execute, claim, started }: Assignment,
): Promise<void> {
  const run = await loadRun(runtime, db, agent, claim);
  started(run);
  const outcome = await runToOutcome(run, execute);
  if (outcome?.type === "hold") {
    const { traceId, id: taskId } = claim.task;
    const about = { traceId, taskId, agent: agent.name, build: outcome.build, reason: outcome.error.message };
    runtime.log.warn(about, "this code does not fit a task, which is held for other code");
  }
  const graceMs = outcome?.type === "pause" ? spendGrace(run) : 0;
  if (outcome) await run.journal.finish(outcome);
  // It may have joined a line whose last call has ended meanwhile, or have left a place unused.
  for (const tool of run.lines.keys()) runtime.advanceLine?.(tool);
  if (outcome?.type === "pause") await afterPause(run, db, outcome.added, graceMs);
}

async function afterPause(run: Run, db: Queryable, added: NewWait[], graceMs: number): Promise<void> {
  const { store, log } = run.runtime;
  const { tenant, rootId, id: taskId } = run.claim.task;
  const report = (error: unknown): void => log.warn({ err: error, taskId }, "a paused task could not be woken");
  const open = [...added, ...[...run.stored.waits.values()].filter(({ state }) => state === "pending")];
  if (open.some(({ kind }) => kind === "sleep" || kind === "signal")) resumeIfHasty(run, graceMs).catch(report);
  // The signals that came before the pause was stored have found no wait, or one whose task was running.
  const names = open.flatMap((wait) => (wait.kind === "signal" ? wait.request.name : []));
  if (names.length > 0) await matchSignals({ db, store }, { tenant, names, rootId }).catch(report);
}

export async function loadRun(runtime: Runtime, db: Queryable, agent: Agent, packed: Claim): Promise<Run> {
  const [claim, stored] = await Promise.all([unpack(db, packed), loadStoredState(db, packed)]);
  const profile = agent.profile ? await loadProfile(db, claim, stored) : {};
  const request = requestOf(runtime, claim, { history: stored.transcript, profile });
  const run = new Run({ runtime, agent, claim, stored, request, db });
  if (agent.profile) pinProfile(run);
  return run;
}

export async function runToOutcome(run: Run, execute: Execute): Promise<RunOutcome | null> {
  const { claim } = run;
  const expire = (): void => run.end({ type: "end", state: "failed", error: DEADLINE_EXCEEDED });
  const deadline = setTimeout(expire, Math.min(claim.timeLeftMs, longestTimerMs));
  // When a budget's time is up, the run only releases the task. The store checks the budget on every write, that one
  // included, and fails the task that owns the budget, which may be an ancestor of this one.
  const outOfTime =
    claim.budget && setTimeout(() => run.end({ type: "release" }), Math.min(claim.budget.timeLeftMs, longestTimerMs));
  if (!run.over) void drive(run, execute);
  const outcome = await run.outcome;
  clearTimeout(deadline);
  if (outOfTime) clearTimeout(outOfTime);
  return outcome;
}

export function requestOf(
  { settings }: Runtime,
  { task, input, metadata }: Claim,
  known: Pick<AgentRequest, "history" | "profile">,
): AgentRequest {
  const { id: taskId, contextId, tenant, handedOver } = task;
  const timezone = timeZoneOf(metadata, settings.timezone);
  const today = dayIn(timezone, task.requestedAt);
  return { ...input, ...known, taskId, contextId, tenant, metadata, handedOver, timezone, today };
}

/** Runs an agent's code, and ends the run as that code does. A cancel, a deadline or a wait may end it first. */
async function drive(run: Run, execute: Execute): Promise<void> {
  try {
    const result = await Promise.race([owning(run.uncaught, () => execute(run)), run.uncaught.fatal]);
    if (result === "paused") return await run.pauseWhenQuiet();
    if (run.over) return run.noteWentOn();
    const concluded = run.conclude("end", run.history.timeline(""), () => completed(run, result));
    await Promise.race([run.uncaught.fatal, concluded]);
  } catch (error) {
    await fail(run, error);
  }
}

function completed({ journal, agent }: Run, { answer, data }: Answer): RunOutcome {
  if (typeof answer !== "string") {
    const message = `The answer of ${agent.name} must be a string, and is of type ${typeof answer}. To give data, declare its schema as "returns"`;
    throw new TaskError(message, { code: "invalid_answer" });
  }
  journal.completeAnswer(answer);
  return { type: "end", state: "completed", text: answer, data };
}

async function fail(run: Run, error: unknown): Promise<void> {
  // LangGraph throws as soon as its run has ended, whatever its nodes are doing.
  if (run.over) return run.agent.graph ? undefined : run.noteWentOn();
  const outcome = outcomeOfError(error);
  const { task, terms } = run.claim;
  const { traceId, id: taskId, agent } = task;
  if (outcome.type === "error") run.runtime.log.warn({ err: error, traceId, taskId, agent }, "an agent threw");
  await run.close();
  for (const timeline of run.history.open) if (timeline.unclaimed) timeline.noteDeviation();

  // This error is about to end the task. But if the code threw before it came to an effect or a wait that another build
  // stored, a deploy may be the cause. The task is then held for code that fits, and does not fail.
  if (outcome.type === "end" || (outcome.type === "error" && task.failures + 1 >= terms.attempts)) {
    for (const timeline of run.history.open) {
      const unclaimed = timeline.unclaimed?.build === run.build ? undefined : await timeline.fit();
      if (unclaimed) await run.diverge(unclaimed, passedOver(unclaimed, `fail (${messageOf(error).slice(0, 500)})`));
    }
    await run.close();
  }
  if (run.over) return;
  const final = run.history.open.map((timeline) => timeline.forget(error)).includes(true);
  // An outage that the code has acted on is history too, so waiting would not mend it.
  if (final && (outcome.type === "error" || outcome.type === "outage"))
    run.end({ type: "end", state: "failed", error: outcome.error, final });
  else run.end(outcome.type === "end" ? { ...outcome, final } : outcome);
}

// Making a format costs more than all the rest of a short task, and there are only some hundreds of zones.
const formats = new Map<string, Intl.DateTimeFormat>();

/** The day of an instant in a time zone, as YYYY-MM-DD. */
function dayIn(timeZone: string, instant: string): string {
  const zone = timeZone.toLowerCase();
  // Swedish dates are written as ISO 8601 has them.
  const format = formats.get(zone) ?? new Intl.DateTimeFormat("sv-SE", { timeZone });
  formats.set(zone, format);
  return format.format(Date.parse(instant));
}
