import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server";
import pg from "pg";
import { describe, it, type TestContext } from "vitest";
import { z } from "zod";
import { endsBatch, tellsOfCommit, startTcpProxy } from "../../../apps/drill/tcp-proxy.ts";
import { flattenConfig } from "../../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../../apps/launcher/prepare-database.ts";
import { startRoles, type RoleOptions } from "../../../apps/launcher/roles.ts";
import { createClient } from "../../../sdk/client/index.ts";
import { defineAgent, defineMcpServer, defineTool, type ToolContext } from "../../../sdk/index.ts";
import { createPool, createUntimedPool, isDatabaseOutage, transaction } from "../../../shared/db/index.ts";
import { listen } from "../../../shared/http/index.ts";
import { createLog } from "../../../shared/log.ts";
import { REPLY_META } from "../../../shared/tools/index.ts";
import { createToolClient } from "../../../workers/agent/tools/tool-client.ts";
import { sendJson, startLocalServer } from "../../analyst/local-server.ts";
import { shopServer } from "../../peers/shop-server.js";
import { gate, note, notesConfig } from "../../support/notes.ts";
import { createServices, queryOnce, testSettings } from "../../support/services.ts";

// These run in one process, and are here because each must sit out seconds of silence.

const log = createLog(process.env.TEST_LOG ?? "silent");
/** Less than any limit that would end a silence without noticing it. */
const SOON = { timeout: 25_000 };

/** A database whose owner is no superuser, behind a proxy. */
async function database({ onTestFinished }: TestContext) {
  const cleanUp: (() => unknown)[] = [];
  onTestFinished(async () => {
    for (const undo of cleanUp.toReversed()) await undo();
  });
  const services = await createServices();
  cleanUp.push(() => services.stop());
  async function through(direct: string) {
    const url = new URL(direct);
    const proxy = await startTcpProxy([Number(url.port)]);
    cleanUp.push(() => proxy.close());
    url.port = String(proxy.port);
    return Object.assign(proxy, { url: url.href });
  }
  const query = (text: string, values?: unknown[]) => queryOnce(services.databaseUrl, text, values);
  const owned = new URL(services.databaseUrl);
  const name = owned.pathname.slice(1);
  await query(`create role ${name} login password '${name}'; alter database ${name} owner to ${name}`);
  owned.username = owned.password = name;
  const postgres = await through(owned.href);
  const backends = (where = "true") =>
    query(`select pid from pg_stat_activity where usename = $1 and ${where}`, [name]);
  return { cleanUp, services, through, query, name, postgres, backends };
}

/** Every role, with a proxy before the tool service too. Its agent calls a tool that adds a note and then runs `then`. */
async function site(
  context: TestContext,
  then: (context: ToolContext) => unknown = () => {},
  kind: "write" | "external" = "write",
) {
  const base = await database(context);
  const { cleanUp, services, postgres, through, query } = base;
  const write = defineTool({
    ...note,
    kind,
    output: z.object({}),
    run: async (input, inside) => (await note.run(input, inside), await then(inside), {}),
  });
  const run = async (ctx) => (await ctx.call(write, { text: ctx.text }), "noted");
  const config = flattenConfig({
    agents: [defineAgent({ name: "a", description: "a", tools: [write], run })],
    include: [notesConfig],
  });
  await prepareDatabase(postgres.url, config);
  const settings = testSettings({ ...services, databaseUrl: postgres.url }, { toolTimeoutMs: 120_000 });
  async function start(roles: RoleOptions["roles"], toolsUrl?: string) {
    const started = await startRoles({ settings: { ...settings, toolsUrl }, config, log, roles });
    cleanUp.push(() => started.stop());
    return started;
  }
  const front = await start({ gateway: true, tools: true });
  const tools = await through(front.toolsUrl!);
  const { workerUrl } = await start({ worker: {} }, tools.url);
  const client = createClient({ url: front.gatewayUrl! });
  return {
    ...base,
    tools,
    client,
    /** Sends a task as a careful caller does, and gives it once it has ended. */
    async complete(this: void, text: string) {
      const idempotencyKey = randomUUID();
      const send = () => client.submit(text, { idempotencyKey }).then(({ id }) => client.get(id));
      await context.expect.poll(send, SOON).toMatchObject({ state: "completed" });
      return send();
    },
    notes: async () => (await query("select text from notes order by id")).map(({ text }) => text),
    ready: () =>
      Promise.all(
        [front.gatewayUrl, front.toolsUrl, workerUrl].map(async (url) => (await fetch(new URL("/ready", url))).status),
      ),
  };
}

describe.concurrent("when open connections go silent", () => {
  it("to Postgres, every role connects again, and leaves no session behind", async (context) => {
    const { postgres, complete, notes, ready, backends } = await site(context);
    await complete("before");
    const silenced = (await backends()).map(({ pid }) => pid);
    postgres.silence();
    await complete("after");
    context.expect(await notes()).toEqual(["before", "after"]);
    await context.expect.poll(ready, SOON).toEqual([200, 200, 200]);
    await context.expect.poll(() => backends(`pid in (${silenced.join()})`), SOON).toEqual([]);
  });

  it("and new ones too, no role is ready until Postgres answers again", async (context) => {
    const { postgres, complete, ready } = await site(context);
    await complete("before");
    postgres.swallowing = true;
    postgres.silence();
    context.expect(await ready()).toEqual([503, 503, 503]);
    postgres.swallowing = false;
    await context.expect.poll(ready, SOON).toEqual([200, 200, 200]);
    await complete("after");
  });

  it("after a tool's commit, the write is not made again", async (context) => {
    let runs = 0;
    let silenced = 0;
    const { postgres, complete, notes } = await site(context, () => runs++);
    // Only a tool's commit is followed by a reset.
    postgres.silenceAt = (chunk) => tellsOfCommit(chunk) && chunk.includes("DO\0") && ++silenced === 1;
    await complete("once");
    context.expect({ runs, silenced, notes: await notes() }).toEqual({ runs: 1, silenced: 1, notes: ["once"] });
  });

  it("after the store's commits, each change is made once", async (context) => {
    const { postgres, complete, query } = await site(context);
    let commits = 0;
    // The gateway's submission, and then the worker's claim.
    postgres.silenceAt = (chunk) => endsBatch(chunk) && ++commits <= 2;
    const task = await complete("once");
    context.expect(task.attempts).toBe(1);
    context.expect(commits).toBeGreaterThan(2);
    context.expect(await query("select id from taskfleet.tasks")).toEqual([{ id: task.id }]);
  });

  it("to the tool service during a call, the worker asks again", async (context) => {
    const hold = gate();
    const { tools, complete, notes } = await site(context, hold.pass);
    const completed = complete("once");
    await hold.reached;
    tools.silence();
    hold.open();
    await completed;
    context.expect(await notes()).toEqual(["once"]);
  });

  it("to a mounted server in its handshake, the tool service connects again", async (context) => {
    const { cleanUp, through, services } = await database(context);
    const serve = async (request: Request) => {
      const transport = new WebStandardStreamableHTTPServerTransport({ enableJsonResponse: true });
      await shopServer(async () => {}).connect(transport);
      return transport.handleRequest(request);
    };
    const shop = await listen(serve, { host: "127.0.0.1", port: 0, setting: "" });
    cleanUp.push(() => shop.close(0));
    const proxy = await through(shop.url);
    let silenced = 0;
    proxy.silenceAt = (chunk) => chunk.includes("202 Accepted") && ++silenced === 1;
    const config = flattenConfig({ tools: [defineMcpServer({ name: "shop", url: proxy.url }).tool("order")] });
    await prepareDatabase(services.databaseUrl, config);
    const roles = await startRoles({ settings: testSettings(services), config, log, roles: { tools: true } });
    cleanUp.push(() => roles.stop());
    const request = { method: "POST", body: JSON.stringify({ name: "order", arguments: { item: "tea" } }) };
    const order = async () => (await fetch(new URL("/tools/call", roles.toolsUrl), request)).status;
    await context.expect.poll(order, SOON).toBe(200);
    context.expect(silenced).toBeGreaterThan(1);
  });

  it("a pool can still be closed", async (context) => {
    const { postgres } = await database(context);
    const pool = createUntimedPool(postgres.url, log, 1);
    await pool.query("select");
    postgres.swallowing = true;
    postgres.silence();
    const asked = pool.query("select").catch(isDatabaseOutage);
    await context.expect.poll(() => pool.idleCount).toBe(0);
    await pool.end();
    context.expect(await asked).toBe(true);
  });
});

describe.concurrent("what is only slow", () => {
  it("is left alone, in a statement or in a tool's code", async (context) => {
    let runs = 0;
    const { complete } = await site(
      context,
      async ({ db }) => (runs++, await db.query("select pg_sleep(7)"), sleep(6_000)),
    );
    context.expect(await complete("slow")).toMatchObject({ attempts: 1 });
    context.expect(runs).toBe(1);
  });

  it("is left alone when Postgres has no connection to spare", async (context) => {
    const { postgres, query, name, cleanUp } = await database(context);
    await query(`alter role ${name} connection limit 1`);
    const pool = createPool(postgres.url, log, 1);
    cleanUp.push(() => pool.end());
    context.expect((await pool.query("select pg_sleep(7)")).rowCount).toBe(1);
  });

  it("as an external call that Postgres has no connection for, asks no person", async (context) => {
    let runs = 0;
    const needTwo = async ({ db }: ToolContext) => {
      runs++;
      await query(`alter role ${name} connection limit 1`);
      const both = Promise.all([1, 2].map(() => db.query("select pg_sleep(0.3)")));
      await both.finally(() => query(`alter role ${name} connection limit -1`));
    };
    const { complete, query, name } = await site(context, needTwo, "external");
    await complete("busy");
    context.expect(runs).toBe(1);
  });

  it("as a call whose pings are held back, is given longer when it is repeated", async (context) => {
    const service = await startLocalServer();
    const client = createToolClient(service.url, undefined);
    context.onTestFinished(() => client.close().finally(() => service.stop()));
    service.handle(({ body }, response) => {
      const { id, method, params } = JSON.parse(body);
      const reply = (result) => sendJson(response, { jsonrpc: "2.0", id, result });
      if (method === "initialize") reply({ ...params, serverInfo: params.clientInfo });
      else if (method !== "tools/call") response.writeHead(202).end();
      else setTimeout(reply, 9_000, { content: [], _meta: { [REPLY_META]: { status: "ok" } } });
    });
    const meta = { taskId: randomUUID(), lease: 1, key: "call" };
    const request = { name: "note", arguments: {}, meta, timeoutMs: 40_000, signal: context.signal };
    await context.expect(client.call(request)).rejects.toMatchObject({ code: "tool_service_unavailable" });
    context.expect(await client.call(request)).toMatchObject({ status: "ok" });
  });

  it("is canceled at the fleet's limit if it waits for a lock, and not if it is writing", async (context) => {
    const { postgres, backends, cleanUp } = await database(context);
    const pool = createPool(postgres.url, log, 2);
    const holder = new pg.Client(postgres.url);
    cleanUp.push(() => Promise.all([pool.end(), holder.end()]));
    await holder.connect();
    await holder.query("create table locked (); create table open ()");
    await holder.query("begin; lock table locked");
    const [read, written] = await Promise.all([
      pool.query("table locked").catch(isDatabaseOutage),
      transaction(pool, {}, (db) =>
        db.query("insert into open select from pg_sleep(0); select pg_sleep(34)").then(() => true),
      ).catch(() => false),
    ]);
    context.expect({ read, written }).toEqual({ read: true, written: true });
    await context.expect.poll(() => backends("wait_event_type = 'Lock'"), SOON).toEqual([]);
  });
});

describe.concurrent("no role is ready", () => {
  it.for([
    [
      "read-only",
      "alter database $ set default_transaction_read_only = on",
      "begin read write; alter database $ reset all; commit",
    ],
    ["out of connections", "alter role $ connection limit 1", "alter role $ connection limit -1"],
  ])("while Postgres is %s", async ([, begin, end], context) => {
    const { query, name, ready, complete } = await site(context);
    context.expect(await ready()).toEqual([200, 200, 200]);
    await query(begin!.replace("$", name));
    context.expect(await ready()).toEqual([503, 503, 503]);
    await query(end!.replace("$", name));
    await context.expect.poll(ready, SOON).toEqual([200, 200, 200]);
    await complete("after");
  });

  it("while Postgres refuses writes for lack of disk", async (context) => {
    const { query, ready, client } = await site(context);
    await query(`
      create function no_room() returns trigger language plpgsql as $$begin raise disk_full; end$$;
      create trigger no_room before insert on taskfleet.tasks execute function no_room()`);
    const refused = client.submit("x").catch(() => {});
    await context.expect.poll(ready, SOON).toEqual([503, 503, 503]);
    await query("drop function no_room cascade");
    await context.expect.poll(ready, SOON).toEqual([200, 200, 200]);
    await refused;
  });
});
