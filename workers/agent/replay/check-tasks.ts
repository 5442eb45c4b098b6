import { AsyncLocalStorage } from "node:async_hooks";
import pLimit from "p-limit";
import { NIL } from "uuid";
import type { Agent } from "../../../sdk/index.ts";
import { isRemote } from "../../../shared/agents/describe.ts";
import { createRegistry } from "../../../shared/agents/registry.ts";
import { catchStrays } from "../../../shared/strays.ts";
import type { Claim } from "../../../shared/tasks/claim.ts";
import { listOpenTasks, type OpenTask } from "../../../shared/tasks/list-tasks.ts";
import type { Frame } from "../context/frame.ts";
import { prepareAgent } from "../forms/prepare-agent.ts";
import { termsOf } from "../process/worker.ts";
import { loadRun, runToOutcome, type Code } from "../run/run-task.ts";
import { never, Run } from "../run/run.ts";
import type { Runtime } from "../run/runtime.ts";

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
  given: Pick<Runtime, "db" | "settings" | "log" | "build">,
): Promise<CheckReport> {
  const lacked = new WeakMap<Run, string>();
  const runtime: Runtime = {
    ...given,
    registry: createRegistry(given.db),
    store: { change: never, close() {} },
    tools: { call: never, close: never },
    frames: new AsyncLocalStorage<Frame>(),
    rehearsal(run, { key, kind, binding }) {
      // Nothing in a history can follow from an effect that has not ended.
      if (kind === "call" && !binding?.finished) return;
      const what =
        kind === "model" ? "asks the model with a prompt that is new or has changed" : `makes the new call "${key}"`;
      lacked.set(run, `Its code ${what}. It will be held unless that leads to the calls that it made before`);
    },
  };
  const versions = agents.map((agent) => ({
    agent,
    execute: prepareAgent({ ...agent, model: "offline", fallbackModel: undefined }, runtime),
  }));

  async function rehearse(code: Code, task: OpenTask): Promise<Verdict> {
    if (isRemote(code.agent)) return "fits";
    const terms = { ...termsOf(code.agent, runtime.build), attempts: 1 };
    const limits = { lease: 0, timeLeftMs: RUN_LIMIT_MS, budget: null };
    const claim: Claim = { ...limits, task, input: task.input, terms, earlierVersion: null, resumed: true };
    let run = await loadRun(runtime, code.agent, claim);
    let outcome = await runToOutcome(run, code.execute);
    // The run has asked for a paced one, which it has noted in its memory.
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
      const verdict = await rehearse(code, task);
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
      const tasks = await listOpenTasks(given.db, after, PAGE);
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
