import type { Agent, AgentRequest } from "../../sdk/index.ts";
import { DatabaseUnavailable, isDatabaseOutage } from "../../shared/db/index.ts";
import { LeaseLost } from "../../shared/errors.ts";
import { longestTimerMs } from "../../shared/settings/index.ts";
import { DEADLINE_EXCEEDED, timeZoneOf, writeRun, type Claim, type RunOutcome } from "../../shared/tasks/index.ts";
import { drive } from "./drive.ts";
import type { Execute } from "./forms/prepare-agent.ts";
import { loadProfile, pinProfile } from "./profile.ts";
import { databaseOutage, outcomeOfError } from "./run-failure.ts";
import { loadMemory } from "./run-memory.ts";
import { Run } from "./run.ts";
import type { Runtime } from "./runtime.ts";
import { dayIn } from "./today.ts";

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
