import { describe, it } from "vitest";
import { defineAgent } from "../../sdk/index.ts";
import { ended, gate } from "../support/notes.ts";
import { echo, openSite } from "./site.ts";

const times = <Result>(count: number, make: () => Promise<Result>) => Promise.all(Array.from({ length: count }, make));

function holder() {
  const hold = gate();
  return { hold, slow: defineAgent({ name: "slow", description: "Waits", run: () => hold.pass().then(() => "") }) };
}

describe.concurrent("a worker that is full", () => {
  it("leaves other agents' jobs to a worker that is idle", async ({ expect, onTestFinished }) => {
    const { hold, slow } = holder();
    const site = await openSite({ onTestFinished }, [slow, echo]);
    const { client } = await site.start({ gateway: true, worker: { concurrency: 1 } }, { leaseMs: 600_000 });
    const held = await client.submit({ agent: "slow", text: "hold" });
    await hold.reached;
    const early = await times(3, () => client.submit({ agent: "echo", text: "early" }));
    await site.start({ worker: { agents: ["echo"] } }, { leaseMs: 600_000 });
    const late = await times(3, () => client.submit({ agent: "echo", text: "late" }));

    await expect.poll(async () => (await client.list({ state: "completed" })).items).toHaveLength(6);
    expect((await client.get(held.id)).state).toBe("working");
    for (const { id } of [...early, ...late]) expect(await client.get(id)).toMatchObject({ attempts: 1 });
  });

  it("spends none of a rate limit on jobs that it cannot start", async ({ expect, onTestFinished }) => {
    const { hold, slow } = holder();
    const site = await openSite({ onTestFinished }, [slow, { ...echo, rateLimit: { max: 1, perMs: 3_600_000 } }]);
    const { client } = await site.start({ gateway: true, worker: { concurrency: 1 } }, { leaseMs: 600_000 });
    await client.submit({ agent: "slow", text: "hold" });
    await hold.reached;
    await times(3, () => client.submit({ agent: "echo", text: "go" }));
    await site.start({ worker: { agents: ["echo"] } }, { leaseMs: 600_000 });

    const completed = async () => (await client.list({ agent: "echo", state: "completed" })).items;
    await expect.poll(completed).toHaveLength(1);
    hold.open();
    await client.submit({ agent: "slow", text: "after", wait: true });
    expect(await completed()).toHaveLength(1);
  });

  it("gives its agents turns, however long one's backlog is", async ({ expect, onTestFinished }) => {
    const started: string[] = [];
    const agents = ["many", "few"].map((name) =>
      defineAgent({ name, description: name, run: () => String(started.push(name)) }),
    );
    const site = await openSite({ onTestFinished }, agents);
    const { client } = await site.start({ gateway: true });
    const tasks = [
      ...(await times(20, () => client.submit({ agent: "many", text: "go" }))),
      ...(await times(3, () => client.submit({ agent: "few", text: "go" }))),
    ];
    await site.start({ worker: { concurrency: 1 } });
    for (const { id } of tasks) await ended(client, id);
    expect(started.lastIndexOf("few")).toBeLessThan(10);
  });
});
