import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { eventsChannel } from "../../shared/queue/index.ts";
import { readEvents } from "../../shared/tasks/index.ts";
import { startRelay } from "./relay.ts";
import { collect, http, openEvents, startRig, type Rig } from "./rig.ts";

let rig: Rig;
beforeAll(async () => void (rig = await startRig()));
afterAll(() => rig.stop());

const started = async () => rig.claim((await rig.a.client.submit("hello")).id);
const eventsUrl = ({ url }: { url: string }, id: string) => `${url}/api/tasks/${id}/events`;
const listeners = async () => Number((await rig.backend.redis.pubsub("NUMSUB", eventsChannel(rig.backend.redis)))[1]);
const upTo = (last: number, first = 1) => Array.from({ length: last - first + 1 }, (_, index) => first + index);
const ids = (events: { id?: string | number }[]) => events.map(({ id }) => Number(id));

test("a stream on another gateway gets the past, then live events, and ends after done", async () => {
  const run = await started();
  await run.say("one ");
  const stream = await openEvents(eventsUrl(rig.b, run.id));
  await expect.poll(() => stream.events).toHaveLength(3);
  await run.say("two");
  await run.complete();
  expect(await stream.ended).toMatchObject([
    { id: "1", event: "status", data: { taskId: run.id, agent: "router", state: "submitted" } },
    { id: "2", event: "status", data: { state: "working" } },
    { id: "3", event: "token", data: { offset: 0, text: "one " } },
    { id: "4", event: "token", data: { offset: 4, text: "two" } },
    { id: "5", event: "done", data: { state: "completed", text: "one two" } },
  ]);
});

test("Last-Event-ID resumes, and a client that has everything is told to stop", async () => {
  const run = await started();
  const url = eventsUrl(rig.a, run.id);
  expect((await http(url, undefined, { "Last-Event-ID": "9" })).body.error.message).toMatch(/the last is 2/);
  expect((await http(url, undefined, { "Last-Event-ID": "abc" })).status).toBe(400);
  await run.say("a", "b");
  await run.complete();
  const resumed = await openEvents(`${url}?after=1`, { headers: { "Last-Event-ID": "3" } });
  expect(ids(await resumed.ended)).toEqual([4, 5]);
  expect((await http(url, undefined, { "Last-Event-ID": "5" })).status).toBe(204);
});

test("a child's end is a status on its parent's stream, and the end of its own", async () => {
  const parent = await started();
  const [first, second] = await parent.delegate("first", "second");
  const ofFirst = collect(rig.b.client.stream(first!));
  const [grandchild] = await (await rig.claim(first!)).delegate("deeper");
  await (await rig.claim(second!)).complete("second's");
  await (await rig.claim(grandchild!)).complete("grandchild's");
  await (await rig.claim(first!)).complete("first's");
  const events = await ofFirst;
  expect(new Set(events.map(({ data }) => data.taskId))).toEqual(new Set([first, grandchild]));
  expect(events.filter(({ type }) => type === "done")).toMatchObject([{ data: { text: "first's" } }]);
  expect((await http(`${eventsUrl(rig.a, first!)}?after=${events.at(-1)!.id}`)).status).toBe(204);

  await (await rig.claim(parent.id)).complete("all");
  const all = await collect(rig.a.client.stream(parent.id));
  expect(ids(all)).toEqual(upTo(all.length));
  expect(all.filter(({ type }) => type === "done")).toMatchObject([{ data: { taskId: parent.id } }]);
  const ending = { taskId: second, agent: "clerk", state: "completed", text: "second's" };
  expect(all).toContainEqual({ id: expect.any(Number), type: "status", data: ending });
});

test("each gateway has one subscription for all its streams, and leaving a stream changes nothing", async () => {
  const run = await started();
  const streams = await Promise.all(upTo(20).map(() => openEvents(eventsUrl(rig.a, run.id))));
  await expect.poll(listeners).toBe(2);
  await Promise.all(streams.map((stream) => stream.drop()));
  await run.say("a", "b");
  await run.complete();
  expect(await rig.b.client.get(run.id)).toMatchObject({ state: "completed", text: "ab" });
});

describe("when Redis fails", () => {
  async function whileUnpublished(write: () => Promise<void>) {
    const { redis } = rig.backend;
    redis.disconnect();
    await once(redis, "end");
    await write();
    await redis.connect();
  }

  test("lost and repeated events, and a lost last one, are made good", async () => {
    const run = await started();
    const stream = await openEvents(eventsUrl(rig.a, run.id));
    await expect.poll(() => stream.events).toHaveLength(2);
    await whileUnpublished(() => run.say("lost"));
    await run.say("heard");
    rig.backend.bus.publish(rig.backend.redis, [
      { rootId: run.id, news: await readEvents(rig.backend.db, run.id, 0, 10) },
    ]);
    await expect.poll(() => stream.events).toHaveLength(4);
    await whileUnpublished(() => run.complete());
    expect(ids(await stream.ended)).toEqual(upTo(5));
  });

  test("a gateway without it accepts, blocks and streams, and listens again when it is back", async () => {
    const redis = await startRelay(rig.settings.redisUrl);
    const gateway = await rig.addGateway({ redisUrl: redis.url });
    redis.goDown();
    await expect.poll(async () => (await http(`${gateway.url}/ready`)).body).toEqual({ status: "ready", redis: false });
    const reply = http(`${gateway.url}/api/tasks`, { text: "no redis", wait: true });
    const run = await rig.claimByText("no redis");
    const stream = await openEvents(eventsUrl(gateway, run.id));
    await run.say("a");
    await expect.poll(() => stream.events).toHaveLength(3);
    await expect.poll(listeners).toBe(2);
    redis.comeBack();
    await expect.poll(listeners).toBe(3);
    await run.complete();
    expect((await reply).body.text).toBe("a");
    expect(ids(await stream.ended)).toEqual(upTo(4));
    await gateway.stop();
  });
});

test("a page of a listed origin may read a stream to its end", async () => {
  const origin = "https://shop.example";
  const gateway = await rig.addGateway({ corsOrigins: [origin] });
  const run = await started();
  const response = await fetch(eventsUrl(gateway, run.id), { headers: { origin } });
  await run.complete("at last");
  expect(response.headers.get("access-control-allow-origin")).toBe(origin);
  expect(await response.text()).toContain("event: done");
  await gateway.stop();
});

test("a silent task keeps its stream behind a proxy that cuts idle connections", async () => {
  const gateway = await rig.addGateway({}, { heartbeatMs: 50 });
  const proxy = await startRelay(gateway.url, { idleMs: 1_000 });
  const run = await started();
  const stream = await openEvents(eventsUrl(proxy, run.id));
  await expect.poll(() => stream.comments.length).toBeGreaterThan(25);
  await run.complete("at last");
  expect(ids(await stream.ended)).toEqual(upTo(3));
});

test("a client that stops reading is dropped, holds up nobody, and can resume", async () => {
  const tenantLimits = { ...rig.settings.tenantLimits, openStreams: 1 };
  const gateway = await rig.addGateway({ tenantLimits }, { heartbeatMs: 100 });
  const run = await started();
  const stalled = await new Promise<IncomingMessage>((resolve) => get(eventsUrl(gateway, run.id), resolve));
  const statusOfAnother = async () => (await fetch(eventsUrl(gateway, run.id), { method: "HEAD" })).status;
  expect(await statusOfAnother()).toBe(429);
  // More than the kernel's socket buffers hold.
  await run.say(...upTo(16).map(() => "x".repeat(1_000_000)));
  await expect.poll(statusOfAnother).toBe(200);
  await expect(finished(stalled.resume())).rejects.toThrow("aborted");
  await run.complete("short");
  expect(ids(await collect(gateway.client.stream(run.id, { after: 17 })))).toEqual([18, 19]);
});

describe("when a gateway stops", () => {
  test("its streams end, and a blocking send gets its task as it is", async () => {
    const gateway = await rig.addGateway();
    const reply = http(`${gateway.url}/api/tasks`, { text: "outlives", wait: true });
    const run = await rig.claimByText("outlives");
    const stream = await openEvents(eventsUrl(gateway, run.id));
    await gateway.stop();
    expect((await stream.ended).map(({ event }) => event)).not.toContain("done");
    expect(await reply).toMatchObject({ status: 202, body: { id: run.id, state: "working" } });
  });

  test("the client resumes on another, with each event once", async () => {
    const gateway = await rig.addGateway();
    const balancer = await startRelay(gateway.url);
    const client = createClient(balancer);
    const waiting = client.submit({ text: "moves", wait: true });
    const run = await rig.claimByText("moves");
    const seen = [];
    await run.say("a");
    for await (const event of client.stream(run.id)) {
      seen.push(event);
      if (event.id !== 3) continue;
      await gateway.stop();
      await run.say("b");
      await run.complete();
      void sleep(200).then(() => balancer.retarget(rig.b.url));
    }
    expect(ids(seen)).toEqual(upTo(5));
    expect((await waiting).text).toBe("ab");
  });

  test("the client gives up when its patience ends, and at once if it is aborted or refused", async () => {
    const gateway = await rig.addGateway();
    const run = await started();
    await expect(collect(gateway.client.stream("none"))).rejects.toMatchObject({ status: 404 });
    const signal = AbortSignal.timeout(50);
    await expect(gateway.client.wait(run.id, { signal })).rejects.toMatchObject({ name: "TimeoutError" });
    await gateway.stop();
    const unreachable = { code: "unreachable", message: `No gateway answers at ${gateway.url}` };
    await expect(collect(gateway.client.stream(run.id, { patienceMs: 100 }))).rejects.toMatchObject(unreachable);
    await expect(gateway.client.get(run.id)).rejects.toMatchObject(unreachable);
  });
});
