import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { LeaseLost } from "../../shared/errors.ts";
import {
  answerQuestion,
  attachWebhook,
  cancelTask,
  reapLease,
  submitTask,
  type TaskRef,
  type TaskStore,
} from "../../shared/tasks/index.ts";
import { registerStandingWebhooks, taskTarget } from "../../shared/webhooks/index.ts";
import { claim, completed, openDatabase, submit, waitingFor, write, type TestDatabase } from "./stores.ts";

// A store decides a lone task's changes from what it remembers. In each case here, another process outdates that.

let database: TestDatabase;
let mine: TaskStore;
let other: TaskStore;
beforeAll(async () => {
  database = await openDatabase();
  [mine, other] = [database.openStore(), database.openStore()];
  await running();
});
afterAll(() => database.close());

const running = async (contextId?: string) => (await claim(mine, await submit(mine, contextId)))!;
const row = async ({ id }: TaskRef) => (await database.rows("select * from taskfleet.tasks where id = $1", [id]))[0];
const deliveriesOf = ({ id }: TaskRef) =>
  database.rows("select type from taskfleet.deliveries where task_id = $1", [id]);
const url = "https://example.com/hook";

describe("a run's write is refused", () => {
  it("once its task has been canceled, and the rest of its batch is written", async () => {
    const [canceled, beside] = [await running(), await running()];
    await cancelTask(other, canceled.task);
    const results = await Promise.allSettled([write(mine, canceled, completed), write(mine, beside, completed)]);
    expect(results).toMatchObject([{ reason: expect.any(LeaseLost) }, { status: "fulfilled" }]);
    expect([(await row(canceled.task)).state, (await row(beside.task)).state]).toEqual(["canceled", "completed"]);
  });

  it("once another worker has taken over", async () => {
    const run = await running();
    await database.rows("update taskfleet.leases set expires_at = now() where task_id = $1", [run.task.id]);
    await reapLease(other, run.task);
    await claim(other, run.task, (await row(run.task)).job_id);
    await expect(write(mine, run, completed)).rejects.toBeInstanceOf(LeaseLost);
  });

  it("once its lease is gone, though its task's row is as it was", async () => {
    const run = await running();
    await database.rows("delete from taskfleet.leases where task_id = $1", [run.task.id]);
    await expect(write(mine, run, completed)).rejects.toBeInstanceOf(LeaseLost);
  });
});

describe("a run's end takes note of", () => {
  it("a task that has joined the line behind it", async () => {
    const run = await running("line");
    const next = await submit(other, "line");
    await write(mine, run, completed);
    expect(await row(next)).toMatchObject({ turn: "holding", job_id: expect.any(String) });
  });

  it("a turn that another task has added to the transcript", async () => {
    const asking = await running("turns");
    await write(mine, asking, waitingFor("question"));
    const run = await running("turns");
    await cancelTask(other, asking.task);
    await write(mine, run, completed);
    const turns = await database.rows(
      "select turn->>'state' as state from taskfleet.turns where context_id = 'turns' order by position",
    );
    expect(turns.map(({ state }) => state)).toEqual([null, null, null, "canceled", "completed"]);
  });

  it("a wait that is open", async () => {
    const first = await running();
    await write(mine, first, waitingFor("question"));
    await answerQuestion(other, first.task, { text: "yes" });
    const run = (await claim(mine, first.task))!;
    await database.rows("update taskfleet.waits set state = 'pending' where task_id = $1", [run.task.id]);
    await write(mine, run, completed);
    expect(await database.rows("select state from taskfleet.waits where task_id = $1", [run.task.id])).toEqual([
      { state: "canceled" },
    ]);
  });

  it("a webhook that was added to its task", async () => {
    const run = await running();
    await attachWebhook(other, run.task, taskTarget({ url }));
    await write(mine, run, completed);
    expect(await deliveriesOf(run.task)).toEqual([{ type: "task.completed" }]);
  });

  it("a new standing webhook", async () => {
    const run = await running();
    await registerStandingWebhooks(database.db, [{ url, events: ["task.completed"] }], { removeOthers: true });
    await write(mine, run, completed);
    expect(await deliveriesOf(run.task)).toEqual([{ type: "task.completed" }]);
  });
});

it("claims nothing of an agent that was paused after the submission", async () => {
  const task = await submit(mine);
  await database.rows("insert into taskfleet.agents (name, info, paused) values ('a', '{}', true)");
  onTestFinished(async () => {
    await database.rows("delete from taskfleet.agents");
  });
  expect(await claim(mine, task)).toBeNull();
});

it("makes no second task for a repeat that another process has stored", async () => {
  const submission = { tenant: "t", agent: "a", input: { text: "go" }, metadata: {}, idempotencyKey: "once" };
  await submitTask(other, submission);
  expect((await submitTask(mine, submission)).created).toBe(false);
});

it.for([-5_000, 5_000])("stores Postgres's time, when its own steady clock is off by %i ms", async (ms) => {
  const store = database.openStore();
  await submit(store);
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + ms);
  onTestFinished(() => clock.mockRestore());
  const [{ before }] = await database.rows("select now()::text as before");
  const { id } = await submit(store);
  const inTime = "select from taskfleet.tasks where id = $1 and created_at between $2 and now()";
  expect(await database.rows(inTime, [id, before])).toHaveLength(1);
});
