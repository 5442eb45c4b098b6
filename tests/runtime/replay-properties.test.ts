import { setTimeout as sleep } from "node:timers/promises";
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import fc from "fast-check";
import { afterAll, beforeAll, expect, it } from "vitest";
import { isFinal } from "../../sdk/client/schemas.ts";
import { defineAgent, TaskError, type AgentContext } from "../../sdk/index.ts";
import { openBackend, type Backend } from "../../shared/backend.ts";
import { createLog } from "../../shared/log.ts";
import { dropLease, schedule } from "../../shared/tasks/model/state-machine.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { notesConfig, notesOf } from "../support/notes.ts";
import { chance, interpret, programs, received, tools, type Account, type Program } from "./programs.ts";

const SEED = Number(process.env.TEST_SEED ?? 1);
const PROGRAMS = Number(process.env.TEST_PROGRAMS ?? 60);

let fleet: TestFleet;
let backend: Backend;
/** For each task: the points of its runs at which it is still to be cut, and what its latest run did. */
const trials = new Map<string, { program: Program; cuts: number[]; account?: Account }>();

/** As after a crash: the task goes to another run, and whatever this one has not stored is lost. */
function takeOver({ taskId: id, tenant, contextId }: AgentContext) {
  return backend.store.change({ id, tenant, contextId, rootId: id }, (tree) => {
    const task = tree.openTask(id);
    if (task?.phase !== "running") return;
    dropLease(tree, task, { outcome: "crashed" });
    schedule(tree, task);
  });
}

function run(ctx: AgentContext) {
  const trial = trials.get(ctx.text)!;
  trial.account = { begun: [], done: [], skipped: new Set() };
  return interpret(trial.program, ctx, trial.account, () => {
    if (trial.cuts.length === 0 || --trial.cuts[0]! > 0) return;
    trial.cuts.shift();
    void takeOver(ctx);
  });
}

const about = {
  description: "Runs a program",
  tools,
  delegates: ["child"],
  attempts: 2,
  offline: async () => ({ answer: await chance(() => new Error(`No reply ${Math.random()}`)) }),
};
const State = Annotation.Root({ answer: Annotation<string> });
const agents = [
  defineAgent({ ...about, name: "function", run }),
  defineAgent({
    ...about,
    name: "node",
    graph: ({ context }) =>
      new StateGraph(State)
        .addNode("only", async () => ({ answer: await run(context()) }))
        .addEdge(START, "only")
        .compile(),
    input: () => ({ answer: "" }),
    output: ({ answer }) => answer,
  }),
  defineAgent({ name: "child", description: "A child", run: () => chance(() => new TaskError(`No ${Math.random()}`)) }),
];

beforeAll(async () => {
  fleet = await startTestFleet({ agents, include: [notesConfig] });
  backend = await openBackend(fleet.settings, createLog("silent"), { outageTimeoutMs: Infinity });
});
afterAll(async () => {
  await backend.close();
  await fleet.stop();
});

async function answerUntilEnded(id: string) {
  for (;;) {
    const task = await fleet.client.get(id);
    if (isFinal(task.state) || task.waiting?.reason === "incompatible") return task;
    // The task may have ended since, if the question had lost a race.
    if (task.questionId) await fleet.client.answer(id, { text: String(Math.random()) }).catch(() => {});
    await sleep(20 + Math.random() * 100);
  }
}

it.each(["function", "node"])("a %s that is cut anywhere ends as an uncut run could have", async (agent) => {
  const cuts = fc.array(fc.integer({ min: 1, max: 25 }), { minLength: 1, maxLength: 4 });
  const samples = fc.sample(fc.record({ program: programs, cuts }), { seed: SEED, numRuns: PROGRAMS });
  const states = await Promise.all(
    samples.map(async (sample, number) => {
      const name = `${agent} ${number} of seed ${SEED}: ${JSON.stringify(sample)}`;
      trials.set(name, sample);
      const task = await answerUntilEnded((await fleet.client.submit({ agent, text: name })).id);
      const { begun, done, skipped, answer } = trials.get(name)!.account!;
      const sent = [...received.values()].filter(({ taskId }) => taskId === task.id).map(({ text }) => text);
      const effects = [...(await notesOf(fleet, task.id)), ...sent];
      const isSkipped = (effect: string) => [...skipped].some((step) => effect.startsWith(`${step}.`));

      // The last run went through the program from top to end. So it is an uncut run, if it accounts for every effect.
      expect(task.error?.message ?? "none", name).toMatch(/^(none|Refused|Broke|No reply|Thrown)/);
      expect(task.text ?? undefined, name).toBe(answer);
      expect(effects, name).toEqual(expect.arrayContaining(done));
      expect(begun, name).toEqual(expect.arrayContaining(effects.filter((effect) => !isSkipped(effect))));
      expect(new Set(effects.map((effect) => effect.split(" ")[0])).size, name).toBe(effects.length);
      return task.state;
    }),
  );
  // No program here has a timer of its own, so no replay may have had to slow down.
  expect(await fleet.query("select key from taskfleet.steps where key like 'paced/%'")).toEqual([]);
  expect(states.filter((state) => state === "completed").length).toBeGreaterThan(PROGRAMS / 3);
});
