/* oxlint-disable vitest/no-conditional-expect -- Which rules apply depends on the state that the moves reached. */
import { randomUUID } from "node:crypto";
import fc from "fast-check";
import { afterAll, beforeAll, expect, it } from "vitest";
import { isFinal } from "../../sdk/client/schemas.ts";
import { LeaseLost, Refusal } from "../../shared/errors.ts";
import {
  answerQuestion,
  cancelTask,
  readApproval,
  reapLease,
  settleApproval,
  type RunOutcome,
  type TaskRef,
  type TaskStore,
} from "../../shared/tasks/index.ts";
import {
  claim,
  completed,
  openDatabase,
  submit,
  waitingFor,
  write,
  type TestDatabase,
  type TestRun,
} from "./stores.ts";

let database: TestDatabase;
let stores: TaskStore[];
beforeAll(async () => {
  database = await openDatabase();
  stores = [database.openStore(), database.openStore()];
});
afterAll(() => database.close());

const error = { code: "e", message: "e" };
const outcomes: Record<string, () => RunOutcome | undefined> = {
  progress: () => undefined,
  complete: () => completed,
  throw: () => ({ type: "error", error }),
  outage: () => ({ type: "outage", error }),
  release: () => ({ type: "release" }),
  handoff: () => ({ type: "handoff", to: "a", note: "", answers: [] }),
  ask: () => waitingFor("question"),
  delegate: () => waitingFor("child", "child"),
  everything: () => waitingFor("child", "question", "approval"),
};
const kinds = [
  "submit",
  "claim",
  "claim",
  "claim",
  "claim",
  "claim",
  "expire",
  "answer",
  "approve",
  "cancel",
  "staleWrite",
  "delegate",
  ...Object.keys(outcomes),
];
const move = fc.record({ kind: fc.constantFrom(...kinds), pick: fc.nat(99), store: fc.nat(1) });
type Move = typeof move extends fc.Arbitrary<infer Value> ? Value : never;

type Row = Awaited<ReturnType<TestDatabase["rows"]>>[number];

/** The rows of one tenant, which stands for one run of the property. */
async function snapshot(tenant: string) {
  const [world] = await database.rows(
    `select (select coalesce(json_agg(t order by created_at, id), '[]') from taskfleet.tasks t where tenant = $1) as tasks,
       (select coalesce(json_agg(w order by id), '[]') from taskfleet.waits w where tenant = $1 and state = 'pending') as waits,
       (select coalesce(json_agg(e order by id), '[]') from taskfleet.events e where tenant = $1) as events,
       (select coalesce(json_agg(l), '[]') from taskfleet.leases l join taskfleet.tasks t on t.id = task_id where tenant = $1) as leases`,
    [tenant],
  );
  return world as Record<"tasks" | "waits" | "events" | "leases", Row[]>;
}
type World = Awaited<ReturnType<typeof snapshot>>;
const refOf = (task: Row): TaskRef => ({
  id: task.id,
  tenant: task.tenant,
  contextId: task.context_id,
  rootId: task.root_id,
});

async function make({ kind, pick, store: which }: Move, tenant: string, world: World, runs: TestRun[]) {
  const store = stores[which]!;
  const one = <Item>(items: Item[]): Item | undefined => items[pick % items.length];
  const taskWhere = (test: (task: Row) => unknown) => one(world.tasks.filter(test));
  const stands = ({ task, lease }: TestRun) =>
    world.leases.some(({ task_id, number }) => task_id === task.id && number === lease);

  if (kind === "submit" || world.tasks.length === 0) return submit(store, `context ${pick % 2}`, tenant);
  if (kind === "claim") {
    const task = taskWhere(({ job_id }) => job_id);
    const run = task && (await claim(store, refOf(task), task.job_id));
    return run && runs.push(run);
  }
  if (kind === "expire") {
    const task = taskWhere(({ phase }) => phase === "running");
    await database.rows("update taskfleet.leases set expires_at = now() - interval '1 s' where task_id = $1", [
      task?.id,
    ]);
    return task && reapLease(store, refOf(task));
  }
  if (kind === "cancel") return cancelTask(store, refOf(one(world.tasks)));
  if (kind === "answer" || kind === "approve") {
    const wait = one(world.waits.filter((each) => each.kind === (kind === "answer" ? "question" : "approval")));
    const root = world.tasks.find(({ id }) => id === wait?.root_id);
    if (!root) return undefined;
    if (kind === "answer") return answerQuestion(store, refOf(root), { text: "!" }, wait.id);
    const approval = await readApproval(database.db, tenant, wait.id);
    return settleApproval({ db: database.db, store }, approval!, "approved", { decidedBy: "test" });
  }
  if (kind === "staleWrite") {
    const stale = one(runs.filter((run) => !stands(run)));
    if (stale) await expect(write(store, stale, completed)).rejects.toBeInstanceOf(LeaseLost);
    return undefined;
  }
  const run = one(runs.filter(stands));
  const outcome = outcomes[kind]!();
  // As a real run does, it names the waits that were open when it looked. They may settle before it commits.
  const open = world.waits.filter(({ task_id }) => task_id === run?.task.id).map(({ id }) => id);
  return run && write(store, run, outcome?.type === "pause" ? { ...outcome, open } : outcome);
}

function checkRules(world: World, before: World) {
  const { tasks, waits, events, leases } = world;
  const lineage = (id: string | null): string[] =>
    id ? [id, ...lineage(tasks.find((task) => task.id === id).parent_id)] : [];
  const sent = new Set(database.dispatched().map(({ jobId }) => jobId));

  for (const task of tasks) {
    const root = tasks.find(({ id }) => id === task.root_id);
    const own = events.filter(({ data }) => data.taskId === task.id);
    const ownWaits = waits.filter(({ task_id }) => task_id === task.id);
    const earlier = before.tasks.find(({ id }) => id === task.id);

    if (earlier && isFinal(earlier.state)) expect(task.state, "a final state stands").toBe(earlier.state);
    expect(
      own.findLast(({ type }) => type === "status" || type === "done").data.state,
      "state and event commit together",
    ).toBe(task.state);
    expect(leases.filter(({ task_id }) => task_id === task.id).map(({ number }) => number)).toEqual(
      task.phase === "running" ? [task.last_lease] : [],
    );
    const writers = own.filter(({ type }) => type === "thought").map(({ data }) => Number(data.text.split(" ")[1]));
    expect(writers, "no lease writes after a later one").toEqual(writers.toSorted((a, b) => a - b));

    if (isFinal(task.state)) {
      expect(
        own.findIndex(({ type }) => type === "done"),
        "one done, and nothing after it",
      ).toBe(own.length - 1);
      expect(ownWaits).toEqual([]);
      expect(tasks.filter(({ parent_id, state }) => parent_id === task.id && !isFinal(state))).toEqual([]);
      continue;
    }
    const forPeople = waits.filter(({ kind, task_id }) => kind !== "child" && lineage(task_id).includes(task.id));
    expect(task.state === "input-required").toBe(forPeople.length > 0);
    expect(task.shown_wait, "a task shows the oldest wait below it").toBe(forPeople[0]?.id ?? null);
    if (forPeople[0]) expect(task.waiting).toBe(forPeople[0].kind);
    const inTree = tasks.filter(({ root_id }) => root_id === root.id);
    const canRun = inTree.some(({ phase }) => ["ready", "delayed", "running"].includes(phase));
    expect(root.turn !== null, "a tree is in line just while it can run").toBe(canRun);
    if (task.phase === "paused") expect(ownWaits, "something will wake a paused task").not.toEqual([]);
    else if (task.phase === "running") expect(root.turn).toBe("holding");
    else if (root.turn === "holding") expect(sent, "a task that can run has been dispatched").toContain(task.job_id);
    else expect([root.turn, task.job_id]).toEqual(["waiting", null]);
  }

  for (const root of tasks.filter(({ parent_id }) => !parent_id)) {
    const numbers = events.filter(({ root_id }) => root_id === root.id).map(({ id }) => id);
    expect(numbers, "the log has no gap").toEqual(
      Array.from({ length: root.last_event }, (_number, index) => index + 1),
    );
    const inContext = tasks.filter(({ parent_id, context_id }) => !parent_id && context_id === root.context_id);
    if (root.turn)
      expect(
        inContext.filter(({ turn }) => turn === "holding"),
        "one tree has the turn",
      ).toHaveLength(1);
    const passedOver = inContext.slice(0, inContext.indexOf(root)).filter(({ state }) => state === "submitted");
    if (root.last_lease > 0) expect(passedOver, "roots begin in order of arrival").toEqual([]);
  }
}

it("keeps the rules through any order of moves by two processes, and can always finish", async () => {
  const rounds = fc.array(fc.array(move, { minLength: 1, maxLength: 3 }), {
    minLength: 15,
    maxLength: 40,
    size: "max",
  });
  const reached = new Set<string>();
  const property = fc.asyncProperty(rounds, async (script) => {
    const tenant = randomUUID();
    const runs: TestRun[] = [];
    let world = await snapshot(tenant);
    database.commits.length = 0;
    const play = async (moves: Move[]) => {
      for (const result of await Promise.allSettled(moves.map((each) => make(each, tenant, world, runs)))) {
        if (result.status === "rejected" && !(result.reason instanceof Refusal || result.reason instanceof LeaseLost))
          throw result.reason;
      }
      const before = world;
      world = await snapshot(tenant);
      checkRules(world, before);
      for (const { state, waiting, depth } of world.tasks) reached.add(state).add(waiting).add(`depth ${depth}`);
    };

    for (const moves of script) await play(moves);
    for (let round = 0; world.tasks.some(({ state }) => !isFinal(state)); round++) {
      expect(round, "no task is stranded").toBeLessThan(200);
      await play(["claim", "complete", "answer", "approve"].map((kind) => ({ kind, pick: round, store: round % 2 })));
    }
  });
  await fc.assert(property, { seed: 20_260_101, numRuns: 30, endOnFailure: true });
  expect([...reached]).toEqual(
    expect.arrayContaining(["canceled", "input-required", "context", "retry", "children", "approval", "depth 2"]),
  );
});
