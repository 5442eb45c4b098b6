import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { openFeed } from "../../apps/gateway/feed/feed.ts";
import { answer, followFrom } from "../../apps/gateway/tasks/send.ts";
import { eventsUntilSettled } from "../../apps/gateway/tasks/settle.ts";
import { LOCAL_CALLER } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { readTask } from "../../shared/tasks/index.ts";
import { http, openEvents, startRig, type Rig } from "./rig.ts";

let rig: Rig;
beforeAll(async () => void (rig = await startRig()));
afterAll(() => rig.stop());

test("/query/sync reports a question, and then the answer with its scenario and log", async () => {
  const url = `${rig.a.url}/query/sync`;
  const asked = http(url, { query: "my orders", metadata: { customerId: 1 } });
  const run = await rig.claimByText("my orders");
  expect(run.task.metadata).toEqual({ customerId: 1 });
  await run.attach({ name: "routing", data: { scenario: "Task Allocation" } });
  await run.ask("Which year?");
  expect((await asked).body).toMatchObject({
    task_id: run.id,
    state: "input-required",
    result: { response: "Which year?", success: false },
  });

  const answered = http(url, { query: "2024", task_id: run.id });
  const [child] = await (await rig.claimByText("my orders")).delegate("orders of 2024");
  await (await rig.claim(child!)).complete("two");
  await (await rig.claim(run.id)).complete("You have two");
  expect((await answered).body).toEqual({
    query: "2024",
    task_id: run.id,
    state: "completed",
    result: {
      response: "You have two",
      scenario: "Task Allocation",
      coordination_log: ["router → clerk: orders of 2024", "clerk: completed", "router: completed"],
      success: true,
    },
  });
});

test("/query streams the work as it happens, and a failure is not a success", async () => {
  const stream = await openEvents(`${rig.a.url}/query`, { method: "POST", body: '{"query": "live"}' });
  const run = await rig.claimByText("live");
  await run.write([{ type: "thought", data: { text: "Looking" } }]);
  await expect.poll(() => stream.events).toHaveLength(2);
  await run.fail("It broke");
  expect((await stream.ended).map(({ event, data }) => event ?? data)).toMatchObject([
    { status: "processing", task_id: run.id },
    { type: "coordination", log: "router: Looking" },
    { type: "coordination", log: "router: failed" },
    { type: "response", data: "It broke" },
    { status: "complete", success: false, state: "failed" },
  ]);
});

test("an answer's events are reported although the task already waits again when it is read", async () => {
  const { id } = (await http(`${rig.a.url}/api/tasks`, { text: "two questions" })).body;
  await (await rig.claim(id)).ask("First?", "Second?");
  const { backend } = rig;
  const feed = openFeed(backend, rig.settings.redisUrl, createLog("silent"));
  onTestFinished(() => feed.close());
  const services = { ...backend, feed };
  const task = await readTask(backend.db, "default", id);
  const after = await answer(services, task, { message: { text: "Yes" }, sender: LOCAL_CALLER });

  const events = [];
  const followed = await followFrom(services, LOCAL_CALLER, id, after, new AbortController().signal);
  for await (const batch of eventsUntilSettled(services, followed)) events.push(...batch);
  expect(events).toMatchObject([{ data: { state: "input-required", text: "Second?" } }]);
});

test("/agents and /agent-card give the cards", async () => {
  const { agents } = (await http(`${rig.a.url}/agents`)).body;
  expect(agents).toMatchObject([{ name: "router" }, { name: "clerk" }, { name: "counter" }]);
  expect((await http(`${rig.a.url}/agent-card`)).body).toEqual(agents[0]);
});

test("an empty query is refused, and so is any where there is no router", async () => {
  expect((await http(`${rig.a.url}/query`, { query: "" })).status).toBe(400);
  await rig.backend.db.query("delete from taskfleet.agents where name = 'router'");
  const { url } = await rig.addGateway();
  for (const path of ["/query", "/query/sync"]) expect((await http(url + path, { query: "x" })).status).toBe(404);
});
