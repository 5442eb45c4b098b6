import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import { NIL, v7 } from "uuid";
import { z } from "zod";
import { Preferences } from "../../../sdk/client/memory.ts";
import { ApprovalState, isFinal, type Artifact, type Task } from "../../../sdk/client/schemas.ts";
import type { Span, Trace } from "../../../sdk/client/traces.ts";
import type { Agent, ChildResult } from "../../../sdk/index.ts";
import { codeOf } from "../../../shared/agents/index.ts";
import { claimTask, type NewWait, type RunOutcome, type StoredWait } from "../../../shared/tasks/index.ts";
import { prepareAgent } from "../forms/prepare-agent.ts";
import type { StoredState } from "../history/stored-state.ts";
import { traitsOf } from "../models/model-traits.ts";
import { PROFILE_STEP } from "../run/profile.ts";
import { requestOf, runToOutcome } from "../run/run-task.ts";
import { never, Run, type Runtime } from "../run/run.ts";
import { loneTask } from "./lone-task.ts";
import { noDownloads, recordedDependencies, recordedTools, type Stage } from "./playback.ts";
import type { Ending, Segment } from "./segments.ts";
import { reviewRequest, Tape } from "./tape.ts";

/** Nothing is waited for in a replay, so a run that takes this long is stuck in its own code. */
const RUN_LIMIT_MS = 60_000;

const Decided = z.looseObject({ state: ApprovalState.exclude(["pending", "canceled"]) });
const TimedEnd = z.object({ state: z.enum(["answered", "expired"]), data: z.unknown().optional() });

export interface Surroundings extends Pick<Runtime, "settings" | "log" | "registry"> {
  trace: Trace;
  /** The trace's tasks by id, and its spans by parent. */
  tasks: Map<string, Task>;
  spansUnder(this: void, id: string): Span[];
}

export interface Replayed {
  tape: Tape;
  /** Undefined if the replay came to a call that the trace has no result for. */
  ending: Ending | undefined;
  /** What the agent tried to call for real. */
  refused: string | undefined;
  artifacts: Artifact[];
}

/** Runs an agent as a worker would, pauses included, with the trace in the place of all that is outside it. */
export async function replaySegment(
  agent: Agent,
  segment: Segment,
  { trace, tasks, spansUnder: _spansUnder, ...given }: Surroundings,
): Promise<Replayed> {
  const tape = new Tape(segment, { rerunsFromTop: agent.run !== undefined });
  const { row, store, artifacts } = loneTask(segment, trace.replay);
  let run: Run | undefined;
  let refused: string | undefined;
  const stage: Stage = {
    agent,
    tape,
    run: () => row.lastLease,
    halt: () => (run?.end(null), never()),
    refuse: (what) => ((refused = what), stage.halt()),
  };
  const runtime: Runtime = { ...given, store, build: "replay", tools: recordedTools(stage), download: noDownloads };
  const dependencies = recordedDependencies(stage, runtime);
  // The fleet's model may not be set where a trace is replayed.
  const asked = segment.calls.find(({ kind, foreign }) => kind === "model" && !foreign)?.name;
  const modelTraits = traitsOf(asked === "offline" ? asked : agent.model, asked ?? given.settings.model.name);
  const execute = prepareAgent(
    { ...agent, model: "offline", fallbackModel: undefined },
    { ...dependencies, modelTraits },
  );

  const transcript = segment.task.id === trace.taskId ? trace.replay.history : [];
  const pinned = segment.calls.find(({ kind, name }) => kind === "step" && name === PROFILE_STEP);
  const profile = Preferences.parse((agent.profile && pinned?.output) || {});
  const stored: StoredState = { transcript, steps: new Map(), effects: [], waits: new Map() };
  const versions = [{ ...codeOf(agent, runtime.build), attempts: 1, deadlineMs: RUN_LIMIT_MS }];
  const claimant = { workerId: NIL, jobId: "", versions, leaseMs: RUN_LIMIT_MS, admitSuspect: () => true };

  async function runOnce(): Promise<RunOutcome | null> {
    const claim = await claimTask(store, row, claimant);
    if (!claim) return null;
    const begun = new Run({
      runtime,
      agent,
      claim,
      stored,
      request: requestOf(runtime, claim, { history: transcript, profile }),
    });
    run = begun;
    const outcome = await AsyncLocalStorageProviderSingleton.runWithConfig(
      { callbacks: dependencies.graphCallbacks },
      () => runToOutcome(begun, execute),
    );
    await begun.journal.finish({ type: "release" });
    return outcome;
  }

  for (;;) {
    const outcome = await runOnce();
    if (outcome?.type === "release") continue;
    if (outcome?.type === "pause") {
      const waits = outcome.added.map((wait) => settle(wait, agent, tape, tasks));
      for (const wait of waits) stored.waits.set(wait.key, wait);
      if (waits.some(({ state }) => state !== "pending")) continue;
    }
    return { tape, ending: outcome ? endingOf(outcome) : undefined, refused, artifacts: artifacts() };
  }
}

/** Gives a wait the result that it has in the trace, if it has one. */
function settle(wait: NewWait, agent: Agent, tape: Tape, tasks: Map<string, Task>): StoredWait {
  if (wait.kind === "map") return settleMap(wait, tape, tasks);
  const open: StoredWait = { ...wait, id: v7(), state: "pending", result: null, child: null };
  switch (wait.kind) {
    case "approval": {
      const span = tape.take(reviewRequest(wait.request.tool, wait.request), 0);
      const { state, ...verdict } = Decided.safeParse(span?.output).data ?? {};
      return state ? { ...open, state, result: verdict } : open;
    }
    case "question": {
      const result = tape.take({ kind: "question", name: agent.name, input: wait.request }, 0)?.output;
      return result == null ? open : { ...open, state: "answered", result };
    }
    case "sleep":
    case "signal": {
      const span = tape.take({ kind: wait.kind, name: wait.request.name, input: undefined }, 0);
      const { state, ...taken } = TimedEnd.safeParse(span?.output).data ?? {};
      if (!state) return open;
      return {
        ...open,
        state,
        result: state === "answered" ? taken : null,
        settledAt: Date.parse(span?.endedAt ?? "") / 1000,
      };
    }
    case "limit":
      return open;
    case "child": {
      const span = tape.take({ kind: "delegation", name: wait.request.agent, input: wait.input }, 0);
      const child = resultOf(span && tasks.get(span.taskId));
      return child ? { ...open, state: child.state, child } : open;
    }
  }
}

function settleMap(map: Extract<NewWait, { kind: "map" }>, tape: Tape, tasks: Map<string, Task>): StoredWait {
  const { kind, key, fingerprint, items } = map;
  const request = { ...map.request, id: NIL, size: items.length };
  const open: StoredWait = { kind, key, fingerprint, request, id: v7(), state: "pending", result: null, child: null };
  const children: ChildResult[] = [];
  let endedAt = 0;
  let wasCutShort = false;
  for (const { input } of items) {
    const call = { kind: "delegation", name: request.agent, input } as const;
    // A map that lost a race was canceled, and never started the rest of its requests.
    if (wasCutShort && !tape.has(call)) break;
    const span = tape.take(call, 0);
    const child = resultOf(span && tasks.get(span.taskId));
    if (child) children.push(child);
    wasCutShort ||= child?.state === "canceled";
    endedAt = Math.max(endedAt, Date.parse(span?.endedAt ?? "") || 0);
  }
  if (children.length < items.length) return open;
  const state = children.every((child) => child.state === "completed") ? "completed" : "failed";
  return { ...open, state, settledAt: endedAt / 1000, mapResults: { children, failuresAreFinal: false } };
}

function resultOf(task: Task | undefined): ChildResult | undefined {
  if (!task || !isFinal(task.state)) return undefined;
  const { id: taskId, agent, state, text, data, error, artifacts } = task;
  return { taskId, agent, state, text: text ?? "", error, artifacts, ...(data !== undefined && { data }) };
}

function endingOf(outcome: RunOutcome): Ending | undefined {
  if (outcome.type === "handoff") return { handoff: outcome.to, note: outcome.note };
  if (outcome.type === "pause" || outcome.type === "release") return undefined;
  if (outcome.error) return { error: outcome.error.code, message: outcome.error.message };
  return outcome.type === "end" ? { answer: outcome.text ?? "", data: outcome.data } : { answer: "" };
}
