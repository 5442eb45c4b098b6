import { Redis } from "ioredis";
import { afterAll, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { defineAgent } from "../../sdk/index.ts";
import { openBackend, type Backend } from "../../shared/backend.ts";
import { createLog } from "../../shared/log.ts";
import { submitTask } from "../../shared/tasks/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, gate } from "../support/notes.ts";

let fleet: TestFleet;
let backend: Backend;
let redis: Redis;
let started: string[];
let hold: ReturnType<typeof gate>;

const clerk = defineAgent({
  name: "clerk",
  description: "Notes the order of its tasks",
  concurrency: 1,
  async run({ text }) {
    started.push(text);
    if (text === "hold") await hold.pass();
    return text;
  },
});
const front = defineAgent({
  name: "front",
  description: "Hands everything over",
  handoffs: ["clerk"],
  concurrency: 1,
  run: (ctx) => ctx.handoff("clerk"),
});

beforeAll(async () => {
  fleet = await startTestFleet({ agents: [clerk, front] }, { settings: { leaseMs: 2_000 } });
  backend = await openBackend(fleet.settings, createLog("silent"), { outageTimeoutMs: 5_000 });
  redis = new Redis(fleet.settings.redisUrl);
});
afterAll(async () => {
  redis.disconnect();
  await backend.close();
  await fleet.stop();
});
beforeEach(() => {
  started = [];
  hold = gate();
});

const names = (tenant: string, count: number) => Array.from({ length: count }, (_, index) => `${tenant}${index}`);
const queued = (count: number) => expect.poll(() => backend.dispatcher.queue("clerk").count()).toBe(count);

async function submit(tenant: string, count: number, agent = "clerk"): Promise<void> {
  const submissions = names(tenant, count).map((text) => ({ tenant, agent, input: { text }, metadata: {} }));
  await Promise.all(submissions.map((submission) => submitTask(backend.store, submission)));
}

async function runAll(count: number): Promise<void> {
  await queued(count);
  await fleet.client.resumeAgent("clerk");
  await expect.poll(() => started).toHaveLength(count);
}

describe("an agent's queue", () => {
  beforeEach(async () => {
    await fleet.client.pauseAgent("clerk");
  });

  it("gives tenants a turn each, and keeps each tenant's order", async () => {
    await submit("a", 30);
    await submit("b", 3);
    await submit("c", 3);
    await runAll(36);
    for (const round of [0, 1, 2]) {
      expect(started.slice(3 * round, 3 * round + 3).toSorted()).toEqual([`a${round}`, `b${round}`, `c${round}`]);
    }
    expect(started.filter((text) => text.startsWith("a"))).toEqual(names("a", 30));
  });

  it("does not let a backlog that was handed over hold up another tenant", async () => {
    await submit("a", 30, "front");
    await queued(30);
    await submit("b", 1, "front");
    await runAll(31);
    expect(started.indexOf("b0")).toBeLessThan(2);
  });

  it("runs a tenant's begun work ahead of its new tasks", async () => {
    await submit("a", 20);
    await submitTask(backend.store, { tenant: "a", agent: "front", input: { text: "begun" }, metadata: {} });
    await runAll(21);
    expect(started.indexOf("begun")).toBeLessThan(2);
  });

  it("finds a tenant's lost job behind another's backlog", async () => {
    await submit("a", 120);
    await submit("b", 1);
    await queued(121);
    const jobOfB = async () =>
      (await fleet.query("select job_id from taskfleet.tasks where tenant = 'b' and job_id is not null"))[0].job_id;
    const lost = await jobOfB();
    expect(await backend.dispatcher.queue("clerk").remove(lost)).toBe(1);
    await expect.poll(jobOfB).not.toBe(lost);
    await runAll(121);
    // The lost job had its turn in the first round.
    expect(started.indexOf("b0")).toBeLessThan(3);
  });
});

describe("a paused agent", () => {
  it("finishes its run, accepts tasks, and starts none until it is resumed, although Redis is flushed", async () => {
    const { client } = fleet;
    const running = await client.submit("hold");
    await hold.reached;
    expect(await client.pauseAgent("clerk")).toMatchObject({ name: "clerk", paused: true });
    expect(await client.agents()).toMatchObject([{ paused: true }, { paused: false }]);
    const before = await client.submit("before");
    await redis.flushall();
    const after = await client.submit("after");
    hold.open();
    expect((await ended(client, running.id)).state).toBe("completed");

    await expect.poll(() => backend.dispatcher.queue("clerk").isPaused()).toBe(true);
    await queued(2);
    expect(started).toEqual(["hold"]);
    expect(await client.resumeAgent("clerk")).toMatchObject({ paused: false });
    for (const { id } of [before, after])
      expect(await ended(client, id)).toMatchObject({ state: "completed", attempts: 1 });
  });

  it("must exist", async () => {
    await expect(fleet.client.pauseAgent("nobody")).rejects.toMatchObject({ status: 404 });
  });
});
