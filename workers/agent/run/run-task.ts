import { TaskError, type Agent, type AgentRequest } from "../../../sdk/index.ts";
import { DatabaseUnavailable, isDatabaseOutage } from "../../../shared/db/postgres.ts";
import { messageOf } from "../../../shared/describe-error.ts";
import { longestTimerMs } from "../../../shared/settings/setting-kinds.ts";
import { owning } from "../../../shared/strays.ts";
import type { Claim } from "../../../shared/tasks/claim.ts";
import { LeaseLost } from "../../../shared/tasks/refusal.ts";
import { DEADLINE_EXCEEDED } from "../../../shared/tasks/retries.ts";
import { writeRun, type RunOutcome } from "../../../shared/tasks/run-writes.ts";
import { timeZoneOf } from "../../../shared/tasks/time-zone.ts";
import type { Execute } from "../forms/prepare-agent.ts";
import { passedOver } from "../history/divergence.ts";
import { loadMemory } from "../history/stored-state.ts";
import { loadProfile, pinProfile } from "./profile.ts";
import { databaseOutage, outcomeOfError } from "./run-failure.ts";
import { Run } from "./run.ts";
import type { Runtime } from "./runtime.ts";

/** One version of an agent, ready to run. */
export interface Code {
  agent: Agent;
  execute: Execute;
}

export interface Assignment extends Code {
  claim: Claim;
  /** Gives the worker its way to end the run. */
  started(this: void, run: Run): void;
}

/** Takes a claimed task to the end of one run, and stores how that ended. */
export async function runTask(runtime: Runtime, assignment: Assignment): Promise<void> {
  const { task, lease } = assignment.claim;
  const ids = { traceId: task.traceId, taskId: task.id };
  try {
    await runAndStore(runtime, assignment).catch((error: unknown) => {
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

async function runAndStore(runtime: Runtime, { agent, execute, claim, started }: Assignment): Promise<void> {
  const run = await loadRun(runtime, agent, claim);
  started(run);
  const outcome = await runToOutcome(run, execute);
  if (outcome?.type === "hold") {
    const { traceId, id: taskId } = claim.task;
    const about = { traceId, taskId, agent: agent.name, build: outcome.build, reason: outcome.error.message };
    runtime.log.warn(about, "this code does not fit a task, which is held for other code");
  }
  if (outcome) await run.journal.finish(outcome);
}

export async function loadRun(runtime: Runtime, agent: Agent, claim: Claim): Promise<Run> {
  const memory = await loadMemory(runtime.db, claim);
  const profile = agent.profile ? await loadProfile(runtime.db, claim.task, memory) : {};
  const request = requestOf(runtime, claim, { history: memory.history, profile });
  const run = new Run({ runtime, agent, claim, memory, request });
  if (agent.profile) pinProfile(run);
  return run;
}

export async function runToOutcome(run: Run, execute: Execute): Promise<RunOutcome | null> {
  const { claim } = run;
  const expire = (): void => run.end({ type: "end", state: "failed", error: DEADLINE_EXCEEDED });
  const deadline = setTimeout(expire, Math.min(claim.timeLeftMs, longestTimerMs));
  // Any write finds that the time is up, and fails the task whose budget it is.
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
  { task, input }: Claim,
  known: Pick<AgentRequest, "history" | "profile">,
): AgentRequest {
  const { id: taskId, contextId, tenant, metadata, handedOver } = task;
  const timezone = timeZoneOf(metadata, settings.timezone);
  const today = dayIn(timezone, task.requestedAt);
  return { ...input, ...known, taskId, contextId, tenant, metadata, handedOver, timezone, today };
}

/** Runs an agent's code, and ends the run as that code does. A cancel, a deadline or a wait may end it first. */
export async function drive(run: Run, execute: Execute): Promise<void> {
  try {
    const result = await Promise.race([owning(run.strays, () => execute(run)), run.strays.fatal]);
    if (result === "paused") return await run.pauseWhenQuiet();
    await Promise.race([run.strays.fatal, run.conclude("end", () => completed(run, result.answer))]);
  } catch (error) {
    await fail(run, error);
  }
}

function completed({ journal, agent }: Run, answer: unknown): RunOutcome {
  if (typeof answer !== "string") {
    const message = `The answer of ${agent.name} must be a string, and is of type ${typeof answer}. Send data with ctx.artifact()`;
    throw new TaskError(message, { code: "invalid_answer" });
  }
  journal.completeAnswer(answer);
  return { type: "end", state: "completed", text: answer };
}

async function fail(run: Run, error: unknown): Promise<void> {
  if (run.over) return;
  const outcome = outcomeOfError(error);
  const { task, terms } = run.claim;
  const { traceId, id: taskId, agent } = task;
  if (outcome.type === "error") run.runtime.log.warn({ err: error, traceId, taskId, agent }, "an agent threw");
  await run.close();
  for (const timeline of run.history.open) if (timeline.unclaimed) timeline.doubt();

  // New code that cannot get through an old history must not be the end of the task.
  if (outcome.type === "end" || (outcome.type === "error" && task.failures + 1 >= terms.attempts)) {
    for (const timeline of run.history.open) {
      const unclaimed = timeline.unclaimed?.build === run.build ? undefined : await timeline.fit();
      if (unclaimed) await run.diverge(unclaimed, passedOver(unclaimed, `fail (${messageOf(error).slice(0, 500)})`));
    }
    await run.close();
  }
  if (run.over) return;
  const final = run.history.open.map((timeline) => timeline.forget(error)).includes(true);
  if (final && outcome.type === "error") run.end({ type: "end", state: "failed", error: outcome.error, final });
  else run.end(outcome.type === "end" ? { ...outcome, final } : outcome);
}

// Making a format costs more than all the rest of a short task, and there are only some hundreds of zones.
const formats = new Map<string, Intl.DateTimeFormat>();

/** The day of an instant in a time zone, as YYYY-MM-DD. */
export function dayIn(timeZone: string, instant: string): string {
  const zone = timeZone.toLowerCase();
  // Swedish dates are written as ISO 8601 has them.
  const format = formats.get(zone) ?? new Intl.DateTimeFormat("sv-SE", { timeZone });
  formats.set(zone, format);
  return format.format(Date.parse(instant));
}
