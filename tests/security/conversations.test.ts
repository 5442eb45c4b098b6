import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createClient, type NewToken } from "../../sdk/client/index.ts";
import { createRateLimit, LOCAL_CALLER } from "../../shared/keys/index.ts";
import { http, openEvents } from "../gateway/rig.ts";
import { eventsOf, notesOf, pendingApprovals } from "../support/notes.ts";
import { bearer, startKeyedFleet, type KeyedFleet } from "./keyed-fleet.ts";

let fleet: KeyedFleet;
beforeAll(async () => {
  fleet = await startKeyedFleet();
});
afterAll(() => fleet.stop());

async function visitor(request: NewToken = {}) {
  const { client: server } = await fleet.addKey();
  const token = await server.createToken(request);
  return { server, ...token, page: createClient({ url: fleet.url, apiKey: token.token }) };
}

describe("a browser token", () => {
  test("holds its conversation, with its agent and metadata whatever the page sends", async () => {
    const { page, contextId } = await visitor({ agent: "city", metadata: { customerId: 1 } });
    const task = await page.submit({ text: "ask", metadata: { customerId: 2, staff: true }, wait: true });
    expect(task).toMatchObject({ agent: "city", contextId, state: "input-required" });
    expect(task.metadata).toEqual({ customerId: 1 });
    expect(await page.answer(task.id, { text: "Yes", wait: true })).toMatchObject({ state: "completed" });
    const { items } = await page.transcript(contextId);
    expect(items.map(({ kind }) => kind)).toEqual(["request", "question", "answer", "reply"]);

    const webhook = { url: fleet.receiver.endpoint().url };
    for (const more of [{ agent: "router" }, { contextId: "other" }, { webhook }, { fromCheckpoint: randomUUID() }]) {
      await expect(page.submit({ text: "Hello", ...more })).rejects.toMatchObject({ status: 403 });
    }
  });

  test("streams the answer by its URL, with no thoughts, tool calls or delegated work", async () => {
    const { page, server, token } = await visitor();
    const { id } = await page.submit("work");
    const events = await (await openEvents(`${fleet.url}/api/tasks/${id}/events?token=${token}`)).ended;
    expect(new Set(events.map(({ event }) => event))).toEqual(new Set(["status", "token", "artifact", "done"]));
    expect(JSON.stringify(events)).not.toContain("private");
    expect(JSON.stringify(await eventsOf(server, id))).toMatch(/private thought.*private note.*private request/);
    const [child] = (await server.list({ parentId: id })).items;
    await expect(page.get(child!.id)).rejects.toMatchObject({ status: 404 });
  });

  test("waits for an approval that it cannot give", async () => {
    const { page, server } = await visitor();
    const { id } = await page.submit({ text: "approve", wait: true });
    const [approval] = await pendingApprovals(server, id);
    await expect(page.approve(approval!.id)).rejects.toMatchObject({ status: 403 });
    const data = { approvalId: approval!.id, decision: "approve" };
    await expect(page.answer(id, { text: "", data })).rejects.toMatchObject({ code: "no_open_question" });
    await server.approve(approval!.id);
    expect((await eventsOf(page, id)).at(-1)).toMatchObject({ data: { state: "completed" } });
  });

  test("has idempotency keys of its own", async () => {
    const { page, server } = await visitor();
    const options = { idempotencyKey: "order-1" };
    const { id } = await page.submit("Hello", options);
    expect((await page.submit("Hello", options)).id).toBe(id);
    expect((await server.submit("Something else", options)).id).not.toBe(id);
  });

  test("expires, and its stream ends with it", async () => {
    const { page, token, contextId } = await visitor();
    const { id } = await page.submit({ text: "ask", wait: true });
    const stream = await openEvents(`${fleet.url}/api/tasks/${id}/events?token=${token}`);
    await fleet.query("update taskfleet.tokens set expires_at = now() where context_id = $1", [contextId]);
    await stream.ended;
    await expect.poll(() => page.get(id).catch(({ status }) => status)).toBe(401);
    await visitor();
    expect(await fleet.query("select from taskfleet.tokens where context_id = $1", [contextId])).toEqual([]);
  });

  test("has a small share of its tenant's streams", async () => {
    const { page, server, token } = await visitor();
    const { id } = await page.submit({ text: "ask", wait: true });
    const url = `${fleet.url}/api/tasks/${id}/events?token=${token}`;
    const streams = await Promise.all(Array.from({ length: 16 }, () => openEvents(url)));
    expect((await http(url)).body.error.code).toBe("too_many_streams");
    expect(await server.answer(id, { text: "Yes", wait: true })).toMatchObject({ state: "completed" });
    await Promise.all(streams.map((stream) => stream.ended));
  });

  test("has a small share of its tenant's requests", () => {
    const count = createRateLimit(1_000);
    const inContext = (contextId: string) => ({
      ...LOCAL_CALLER,
      conversation: { agent: "city", contextId, metadata: {} },
    });
    const refusals = Array.from({ length: 1_500 }, () => count(inContext("busy")));
    expect(refusals.find(Boolean)?.limit).toContain("may make 300 requests a minute");
    expect(count(inContext("quiet"))).toBeUndefined();
  });

  test("works without keys too, and is worth nothing once they are on", async () => {
    const url = await fleet.addGateway({ auth: "none" });
    const { token } = await createClient({ url }).createToken();
    expect((await http(`${url}/api/tasks`, undefined, bearer(token))).status).toBe(403);
    expect((await http(`${url}/api/tasks`, { text: "Hello" }, bearer(token))).status).toBe(202);
    expect((await http(`${fleet.url}/api/tasks`, { text: "Hello" }, bearer(token))).status).toBe(401);
  });

  test("pages of a listed origin may read replies, refusals and streams, and no others may", async () => {
    const origin = "https://shop.example";
    const url = await fleet.addGateway({ corsOrigins: [origin] });
    const { page, token } = await visitor();
    const { id } = await page.submit({ text: "Hello", wait: true });
    const asks = { "access-control-request-method": "POST", "access-control-request-headers": "authorization" };
    const repliesTo = (from: string) =>
      Promise.all([
        fetch(`${url}/api/tasks`, { method: "OPTIONS", headers: { origin: from, ...asks } }),
        fetch(`${url}/api/tasks/${id}/events?token=${token}`, { headers: { origin: from } }),
        fetch(`${url}/api/tasks/${id}`, { headers: { origin: from } }),
      ]);
    const allowed = ({ headers }: Response) => headers.get("access-control-allow-origin");
    const replies = await repliesTo(origin);
    expect(replies.map(({ status }) => status)).toEqual([204, 200, 401]);
    expect(replies.map(allowed)).toEqual([origin, origin, origin]);
    expect(replies[0].headers.get("access-control-allow-headers")).toBe("authorization");
    expect((await repliesTo("https://other.example")).map(allowed)).toEqual([null, null, null]);
  });
});

/** Reads every table of the schema, so that a table that is added later is searched too. */
async function tablesHolding(...texts: string[]): Promise<string[]> {
  const tables = await fleet.query("select tablename as name from pg_tables where schemaname = 'taskfleet' order by 1");
  // A bytea column shows as hex.
  const pattern = texts.flatMap((text) => [text, Buffer.from(text).toString("hex")]).join("|");
  const searches = tables.map(({ name }) => `select '${name}' as name from taskfleet.${name} t where t::text ~ $1`);
  return (await fleet.query(`${searches.join(" union ")} order by 1`, [pattern])).map(({ name }) => name);
}

describe("erasing a conversation", () => {
  test("cancels its tasks, and leaves no row with its text or its ids", async () => {
    const [mine, theirs] = [await fleet.addKey(), await fleet.addKey()];
    const { client } = mine;
    const [said, contextId] = [randomUUID(), randomUUID()];
    const webhook = { url: `${fleet.receiver.endpoint().url}?${said}` };
    const send = (text: string, more = {}) =>
      client.submit({ text: `${text} ${said}`, contextId, metadata: { said }, webhook, wait: true, ...more });
    await client.createToken({ contextId, metadata: { said } });
    const worked = await send("work");
    await send("remember", { agent: "graph" });
    await send("ask");
    await send("approve");
    const running = await send("hang", { wait: false });
    await expect.poll(async () => (await client.get(running.id)).state).toBe("working");
    const queued = await send("Hello", { wait: false });
    const stream = await openEvents(`${fleet.url}/api/tasks/${running.id}/events`, { headers: mine.headers });
    const ids = (await client.list()).items.map(({ id }) => id);
    const spared = await client.submit({ text: "work", wait: true });
    const sparedEvents = await eventsOf(client, spared.id);
    const holding = "artifacts checkpoint_values events spans steps tasks tokens turns waits webhooks".split(" ");
    expect(await tablesHolding(said)).toEqual(expect.arrayContaining(holding));

    await client.erase(contextId);
    expect(await tablesHolding(said, contextId, ...ids)).toEqual([]);
    await stream.ended;
    await expect(client.get(queued.id)).rejects.toMatchObject({ status: 404 });
    await expect(client.erase(contextId)).rejects.toMatchObject({ status: 404 });
    expect(await eventsOf(client, spared.id)).toEqual(sparedEvents);
    expect(await notesOf(fleet, worked.id)).toHaveLength(1);

    // The id can be used afresh, and the runs that were cut off have written nothing meanwhile.
    for (const each of [theirs, mine]) await each.client.submit({ text: "Again", contextId, wait: true });
    expect((await client.transcript(contextId)).items).toHaveLength(2);
    expect(await tablesHolding(said, ...ids)).toEqual([]);
    await client.erase(contextId);
    expect((await theirs.client.transcript(contextId)).items).toHaveLength(2);
  });

  test("leaves nothing behind when it meets tasks at any point of their work", async () => {
    const { client } = await fleet.addKey();
    const said = randomUUID();
    await Promise.all(
      Array.from({ length: 12 }, async (_, eventsFirst) => {
        const { id, contextId } = await client.submit(`work ${said}`);
        for await (const event of client.stream(id)) if (event.id > eventsFirst) break;
        await client.erase(contextId);
      }),
    );
    await client.submit({ text: "work", wait: true });
    expect(await tablesHolding(said)).toEqual([]);
  });

  test("is refused to a key that is not for all of its agents", async () => {
    const { client, tenant } = await fleet.addKey();
    const { id, contextId } = await client.submit({ text: "ask", wait: true });
    const narrow = await fleet.addKey({ tenant, agents: ["city"] });
    await expect(narrow.client.erase(contextId)).rejects.toMatchObject({ status: 403 });
    expect(await client.get(id)).toMatchObject({ state: "input-required" });
  });
});
