import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { afterAll, expect, it, onTestFinished } from "vitest";
import { fairAdder, ManualWorker } from "../../shared/queue/bullmq-internals.ts";
import { createServices } from "../support/services.ts";

// The fleet writes jobs into Redis itself. These fail if a new BullMQ lays them out another way.

const services = await createServices();
const connection = new Redis(services.redisUrl, { maxRetriesPerRequest: null, connectionName: "bull" });
afterAll(async () => {
  connection.disconnect();
  await services.stop();
});

const addInFairOrder = fairAdder(connection);
const task = { id: "task", tenant: "t", contextId: "c", rootId: "task" };
const dispatch = (jobId: string) => ({ task, agent: "a", jobId, delayMs: 0, urgent: false });

function openQueue(name: string) {
  const queue = new Queue(name, { connection, defaultJobOptions: { removeOnComplete: true } });
  onTestFinished(() => queue.close());
  return queue;
}

async function layoutOf(queue: Queue) {
  const keys = await connection.keys(queue.toKey("*"));
  return {
    types: Object.fromEntries(
      await Promise.all(keys.map(async (key) => [key.split(":").at(-1), await connection.type(key)])),
    ),
    fields: (await connection.hkeys(queue.toKey("job"))).toSorted(),
    waiting: await connection.zrange(queue.toKey("prioritized"), "0", "-1"),
    marker: await connection.zrange(queue.toKey("marker"), "0", "-1", "WITHSCORES"),
  };
}

it("stores a job under the keys and fields that BullMQ's own add uses", async () => {
  const [ours, theirs] = [openQueue("ours"), openQueue("theirs")];
  await addInFairOrder(ours, [dispatch("job")]);
  await theirs.add("run", task, { jobId: "job", priority: 1 });

  const { types, ...layout } = await layoutOf(theirs);
  const { job, prioritized, marker } = types;
  expect(await layoutOf(ours)).toMatchObject({ ...layout, types: { job, prioritized, marker } });
  // Ours is the only key that the fleet adds, and BullMQ must not come to use its name.
  expect(Object.keys(ours.keys)).not.toContain("lanes");
});

it("wakes a BullMQ worker that is waiting, which runs the jobs in order and removes them", async () => {
  const queue = openQueue("served");
  const ran: unknown[] = [];
  const worker = new Worker("served", async ({ id, data }) => void ran.push([id, data]), {
    connection,
    drainDelay: 600,
  });
  onTestFinished(() => worker.close(true));
  await expect.poll(() => connection.client("LIST")).toContain("cmd=bzpopmin");

  await addInFairOrder(queue, [dispatch("z"), dispatch("a")]);

  await expect
    .poll(() => ran)
    .toEqual([
      ["z", task],
      ["a", task],
    ]);
  await expect.poll(() => connection.exists(queue.toKey("z"), queue.toKey("a"))).toBe(0);
});

it("takes jobs in BullMQ's order, and leaves them as BullMQ shows a job that is running and one that has gone", async () => {
  const queue = openQueue("taken");
  const worker = new ManualWorker("taken", connection);
  onTestFinished(() => worker.close(true));
  await addInFairOrder(queue, [dispatch("z"), dispatch("a"), dispatch("left")]);
  await queue.add("run", task, { jobId: "ahead" });

  const { jobs, nextInMs } = await worker.exchange([], 3);
  expect([jobs, nextInMs]).toEqual([["ahead", "z", "a"].map((id) => ({ id, data: task })), 0]);
  expect(await queue.getJobCounts("active", "prioritized")).toEqual({ active: 3, prioritized: 1 });
  await expect((await queue.getJob("z"))!.remove()).rejects.toThrow("locked");

  await worker.putBack("a");
  await queue.pause();
  expect(await worker.exchange(["ahead", "z"], 3)).toEqual({ jobs: [], nextInMs: null });
  expect(await connection.keys(queue.toKey("z*"))).toEqual([]);
  await queue.resume();
  expect(await worker.exchange([], 3)).toMatchObject({ jobs: [{ id: "a" }, { id: "left" }], nextInMs: null });
});
