import pLimit from "p-limit";
import { NIL } from "uuid";
import type { GraphAgent } from "../../../sdk/agent.ts";
import type { Agent } from "../../../sdk/index.ts";
import { createRegistry, isRemote } from "../../../shared/agents/index.ts";
import { findNamespaces } from "../../../shared/checkpoints/index.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import { catchStrays } from "../../../shared/strays.ts";
import { listOpenTasks, type Claim, type OpenTask } from "../../../shared/tasks/index.ts";
import { leaveCalls, pathOf, type Action, type Frame, type MakeCall } from "../context/frame.ts";
import { buildGraph } from "../forms/graph-agent.ts";
import {
  liveDependencies,
  partsOf,
  prepareAgent,
  withListings,
  type AgentDependencies,
} from "../forms/prepare-agent.ts";
import { accepting } from "../forms/typed-data.ts";
import { requireGraphHistory } from "../langgraph/graph-run.ts";
import { Suspensions } from "../langgraph/suspensions.ts";
import { loadRun, runToOutcome, termsOf, type Code, type Execute } from "../run/run-task.ts";
import { never, Run, type Runtime } from "../run/run.ts";
import { noDownloads } from "./playback.ts";

const PAGE = 1_000;
const AT_ONCE = 250;
const RUN_LIMIT_MS = 60_000;

export interface Finding {
  taskId: string;
  agent: string;
  /** The version that the task last ran on. */
  version: string | null;
  message: string;
}

export interface CheckReport {
  /** How many tasks are open. */
  tasks: number;
  incompatible: Finding[];
  /** Tasks whose replay needed a result that is not stored before it had come to the end of their history. */
  undecided: Finding[];
}

type Verdict = { list: "incompatible" | "undecided"; message: string } | "fits";

/** Replays every open task on these agents, as far as its stored results go. It writes nothing, and calls nothing. */
export async function checkTasks(
  agents: Agent[],
  { db, ...given }: Pick<Runtime, "settings" | "log" | "build"> & { db: Queryable },
): Promise<CheckReport> {
  const runtime: Runtime = {
    ...given,
    registry: createRegistry(db),
    store: { change: never, close() {} },
    tools: { call: never, close: never },
    download: noDownloads,
  };
  /** Why a run stopped short of the end of its history, if that was for a result that is not stored. */
  const lacked = new WeakMap<Run, string>();
  const makeCall: MakeCall = (action, inside, entry) => {
    if (needsNothingNew(action, inside)) return action.live(inside, entry);
    const { key, kind } = action;
    // Nothing in a history can follow from an effect that has not ended.
    if (kind !== "call" || entry.binding?.finished) {
      const what =
        kind === "model" ? "asks the model with a prompt that is new or has changed" : `makes the new call "${key}"`;
      lacked.set(inside.run, `Its code ${what}. It will be held unless that leads to the calls that it made before`);
    }
    leaveCalls(inside);
    return inside.run.pauseWhenQuiet();
  };
  const dependencies = { ...liveDependencies(db, runtime), makeCall };
  const versions = agents.map((agent) => {
    const offline = { ...agent, model: "offline", fallbackModel: undefined };
    return {
      agent,
      execute: offline.graph ? checkGraph(offline, db, dependencies) : prepareAgent(offline, dependencies),
    };
  });

  async function replayOn(code: Code, task: OpenTask): Promise<Verdict> {
    if (isRemote(code.agent)) return "fits";
    const terms = { ...termsOf(code.agent, runtime.build), attempts: 1 };
    const limits = { lease: 0, timeLeftMs: RUN_LIMIT_MS, budget: null };
    const { input, metadata } = task;
    const claim: Claim = { ...limits, task, input, metadata, terms, earlierVersion: null, resumed: true };
    let run = await loadRun(runtime, db, code.agent, claim);
    let outcome = await runToOutcome(run, code.execute);
    // The run has deviated from its history, and has noted that the next must be paced.
    if (outcome?.type === "release") outcome = await runToOutcome((run = new Run(run)), code.execute);
    const error = outcome && "error" in outcome ? outcome.error : undefined;
    const diverged = outcome?.type === "hold" || error?.code === "replay_diverged";
    if (!diverged && run.history.open.every(({ unclaimed }) => !unclaimed)) return "fits";
    const lacking = lacked.get(run);
    if (lacking !== undefined) return { list: "undecided", message: lacking };
    return { list: diverged ? "incompatible" : "undecided", message: error?.message ?? "" };
  }

  /** As on a worker, a task tries its own version first, and then each of the others. */
  async function judge(task: OpenTask): Promise<Verdict> {
    const isOwn = ({ agent }: Code): number => Number(termsOf(agent, "").version === task.agentVersion);
    const verdicts = [];
    for (const code of versions
      .filter(({ agent }) => agent.name === task.agent)
      .toSorted((a, b) => isOwn(b) - isOwn(a))) {
      const verdict = await replayOn(code, task);
      if (verdict === "fits" || verdict.list === "undecided") return verdict;
      verdicts.push(verdict);
    }
    return verdicts[0] ?? { list: "incompatible", message: `The config has no agent named ${task.agent}` };
  }

  const report: CheckReport = { tasks: 0, incompatible: [], undecided: [] };
  const limit = pLimit(AT_ONCE);
  const stopCatching = catchStrays(given.log);
  try {
    for (let after: string | undefined = NIL; after !== undefined;) {
      const tasks = await listOpenTasks(db, after, PAGE);
      const verdicts = await Promise.all(tasks.map((task) => limit(judge, task)));
      for (const [place, { id: taskId, agent, agentVersion: version }] of tasks.entries()) {
        const verdict = verdicts[place];
        if (typeof verdict === "object")
          report[verdict.list].push({ taskId, agent, version, message: verdict.message });
      }
      report.tasks += tasks.length;
      after = tasks.at(-1)?.id;
    }
  } finally {
    stopCatching();
  }
  return report;
}

/** A check goes as far as a wait, and into a step that an earlier run stopped in. */
function needsNothingNew({ key, kind, name }: Action, inside: Frame): boolean {
  if (kind === "question" || kind === "child" || kind === "map" || kind === "sleep" || kind === "signal") return true;
  if (kind === "call" || kind === "read") return false;
  return name !== undefined && inside.run.history.timelineOf(key).storedInside(pathOf(inside, "")).length > 0;
}

/** A node is code of any kind, so a check runs none. It loads the checkpoints that the graph would go on from. */
function checkGraph(agent: GraphAgent, db: Queryable, dependencies: AgentDependencies): Execute {
  const parts = partsOf(agent, dependencies);
  const execute = withListings(agent, (listed, typed): Execute => {
    const { graphFor } = buildGraph(listed, parts, typed);
    return async (run) => {
      const { scope, contextId } = run.claim.task;
      const { saver } = dependencies.openCheckpoints(run, await graphFor(run), new Suspensions());
      await requireGraphHistory(run);
      for (const namespace of await findNamespaces(db, scope)) {
        await saver.getTuple({ configurable: { thread_id: contextId, checkpoint_ns: namespace } });
      }
      return "paused";
    };
  });
  return accepting(agent, execute);
}
