import { randomUUID } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { defineAgent, defineMcpServer, type Tool } from "../../sdk/index.ts";
import { listen, type Listener } from "../../shared/http/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, pendingApprovals } from "../support/notes.ts";
import { startProcess } from "../support/processes.ts";
import type { ScriptedModel } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { scratchFolder } from "../support/services.ts";
import { shopServer } from "./shop-server.js";

/** The shop over HTTP, as most servers of the older revision are: with sessions, which a restart forgets. */
function httpShop() {
  let listener: Listener;
  const shop = {
    url: "",
    orders: [] as string[],
    authorizations: new Set<string | null>(),
    async start() {
      const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>();
      const handle = async (request: Request) => {
        shop.authorizations.add(request.headers.get("authorization"));
        const id = request.headers.get("mcp-session-id");
        if (id) return sessions.get(id)?.handleRequest(request) ?? new Response("No such session", { status: 404 });
        const transport: WebStandardStreamableHTTPServerTransport = new WebStandardStreamableHTTPServerTransport({
          enableJsonResponse: true,
          sessionIdGenerator: randomUUID,
          onsessioninitialized: (created) => void sessions.set(created, transport),
        });
        await shopServer(ordered).connect(transport);
        return transport.handleRequest(request);
      };
      listener = await listen(handle, { host: "127.0.0.1", port: Number(URL.parse(shop.url)?.port ?? 0), setting: "" });
      shop.url = listener.url;
    },
    stop: () => listener.close(0),
  };
  async function ordered(item: string) {
    shop.orders.push(item);
    if (item === "poison") await shop.stop();
  }
  return shop;
}

/** An agent that calls the tool that its request's text names, with the request's data. */
function callerOf(tools: Tool[]) {
  return defineAgent({
    name: "caller",
    description: "Calls a tool",
    attempts: 1,
    tools,
    run: async (ctx) =>
      JSON.stringify(
        await ctx.call(
          tools.find(({ name }) => name === ctx.text)!,
          { ...ctx.data! },
        ),
      ),
  });
}

const remote = httpShop();
let fleet: TestFleet;
let model: ScriptedModel;
let ordersFile: string;

const call = (tool: string, data: object = {}) => fleet.client.submit({ text: tool, data, wait: true });
const plain = async (path: string, body?: object, on = fleet) =>
  (await fetch(new URL(path, on.toolsUrl), body && { method: "POST", body: JSON.stringify(body) })).json();

beforeAll(async () => {
  ordersFile = join(await scratchFolder(), "orders");
  [model] = await Promise.all([startScriptedOpenAi([]), remote.start()]);
  const shop = defineMcpServer({
    name: "shop",
    url: remote.url,
    headers: { Authorization: "Bearer s", Unset: undefined },
  });
  const kiosk = defineMcpServer({
    name: "kiosk",
    command: process.execPath,
    args: [join(import.meta.dirname, "shop-server.js")],
    env: { ORDERS_FILE: ordersFile },
  });
  const price = shop.tool("price", { kind: "read" });
  const caller = callerOf([
    price,
    shop.tool("order"),
    shop.tool("order", { name: "guarded_order", approval: true }),
    shop.tool("order", { name: "order_tea", description: "Tea only", input: z.object({ item: z.literal("tea") }) }),
    shop.tool("prise"),
    kiosk.tool("order", { name: "kiosk_order" }),
    kiosk.tool("process", { kind: "read" }),
  ]);
  const buyer = defineAgent({
    name: "buyer",
    description: "Buys",
    instructions: "Buy.",
    tools: [price],
    model: { name: "openai:test", baseUrl: model.url, apiKey: "key" },
  });
  fleet = await startTestFleet({ agents: [caller, buyer] });
});
beforeEach(() => void (remote.orders.length = 0));
afterAll(async () => {
  await fleet.stop();
  await Promise.all([remote.stop(), model.stop()]);
});

describe("a mounted tool", () => {
  test("gives its structured result, or else its content, and is sent the config's headers", async () => {
    expect(JSON.parse((await call("price", { item: "tea" })).text!)).toEqual({ cents: 250 });
    const task = await call("order", { item: "tea" });
    expect(JSON.parse(task.text!)).toEqual({ content: [{ type: "text", text: "Ordered tea" }] });
    expect(await fleet.query("select kind from taskfleet.effects where task_id = $1", [task.id])).toEqual([
      { kind: "external" },
    ]);
    expect([...remote.authorizations]).toEqual(["Bearer s"]);
  });

  test("is shown to a model as its server describes it", async () => {
    model.script([{ calls: [{ name: "price", arguments: { item: "tea" } }] }, "It costs 250"]);
    expect(await fleet.client.submit({ agent: "buyer", text: "Tea?", wait: true })).toMatchObject({
      state: "completed",
    });
    expect(model.requests[0]!.body.tools).toContainEqual({
      type: "function",
      function: {
        name: "price",
        description: "Look up a price",
        parameters: {
          type: "object",
          properties: { item: { type: "string", minLength: 2, description: "What to buy" } },
          required: ["item"],
        },
      },
    });
    expect(model.requests[1]!.results).toEqual(['{"cents":250}']);
  });

  test("is external whatever its server hints, and the config's words and schema win", async () => {
    const { tools } = await plain("/tools/list");
    expect(tools).toContainEqual(expect.objectContaining({ name: "order", kind: "external", idempotent: false }));
    expect(tools).toContainEqual(expect.objectContaining({ name: "order_tea", description: "Tea only" }));
    expect((await call("order_tea", { item: "gold" })).error?.code).toBe("invalid_arguments");
    expect(remote.orders).toEqual([]);
  });

  test("passes on its server's error, and names the server's tools when it has none of that name", async () => {
    expect((await call("price", { item: "unicorn" })).error?.message).toBe("We sell no unicorns");
    expect((await call("prise")).error?.message).toBe(
      'The MCP server shop has no tool named "prise". It has: price, order, process',
    );
  });

  test("waits for approval, which is not asked for arguments that the server's schema refuses", async () => {
    expect((await call("guarded_order", { item: 7 })).error).toMatchObject({
      code: "invalid_arguments",
      message: expect.stringContaining("item must be string"),
    });
    const task = await call("guarded_order", { item: "gold" });
    expect(task.waiting?.reason).toBe("approval");
    expect(remote.orders).toEqual([]);
    const [approval] = await pendingApprovals(fleet.client, task.id);
    await fleet.client.approve(approval!.id, { arguments: { item: "tin" } });
    expect((await ended(fleet.client, task.id)).state).toBe("completed");
    expect(remote.orders).toEqual(["tin"]);
  });
});

describe("a server over HTTP", () => {
  test("that is down delays a call, which is made once when it is back, with nobody asked", async () => {
    await remote.stop();
    const { id } = await fleet.client.submit({ text: "order", data: { item: "tea" } });
    await expect
      .poll(async () => (await fleet.client.get(id)).error?.message)
      .toMatch(/shop is unavailable.*ECONNREFUSED/);
    expect(await plain("/tools/call", { name: "order", arguments: { item: "tea" } })).toMatchObject({
      error: { code: "unavailable" },
    });
    await remote.start();
    expect((await fleet.client.wait(id)).state).toBe("completed");
    expect(remote.orders).toEqual(["tea"]);
  });

  test("that dies during a call leaves the outcome to a person", async () => {
    const task = await call("order", { item: "poison" });
    await remote.start();
    const [approval] = await pendingApprovals(fleet.client, task.id);
    expect(approval).toMatchObject({ kind: "outcome", tool: "order" });
    await fleet.client.reject(approval!.id);
    expect((await ended(fleet.client, task.id)).error?.code).toBe("rejected");
    expect(remote.orders).toEqual(["poison"]);
  });

  test("is never contacted by a worker", async () => {
    const cwd = await scratchFolder();
    const config = join(cwd, "taskfleet.config.mjs");
    await writeFile(
      config,
      `import { defineAgent, defineMcpServer } from "taskfleet";
       const price = defineMcpServer({ name: "shop", url: "${remote.url}", headers: { Authorization: "worker" } }).tool("price");
       const run = async (ctx) => String((await ctx.call(price, { item: "tea" })).cents);
       export default { agents: [defineAgent({ name: "apart", description: "Runs apart", tools: [price], run })] };`,
    );
    await startProcess(["worker"], { services: fleet.services, config, env: { TASKFLEET_TOOLS_URL: fleet.toolsUrl } });
    expect((await fleet.client.submit({ agent: "apart", text: "Tea?", wait: true })).text).toBe("250");
    expect([...remote.authorizations]).toEqual(["Bearer s"]);
    expect(await fleet.query("select info->>'description' as d from taskfleet.tools where name = 'price'")).toEqual([
      { d: "Look up a price" },
    ]);
  });
});

describe("a server over stdio", () => {
  test("gets its own variables, and not the tool service's", async () => {
    const { env } = JSON.parse((await call("process")).text!);
    expect(env.ORDERS_FILE).toBe(ordersFile);
    expect(process.env.VITEST).toBeDefined();
    expect(env.VITEST).toBeUndefined();
  });

  test("that is killed during a call is started again, and the call is not repeated unasked", async () => {
    const before = JSON.parse((await call("process")).text!).pid;
    const task = await call("kiosk_order", { item: "poison" });
    expect(await pendingApprovals(fleet.client, task.id)).toMatchObject([{ kind: "outcome" }]);
    expect(JSON.parse((await call("process")).text!).pid).not.toBe(before);
    expect(await readFile(ordersFile, "utf8")).toBe("poison\n");
  });

  test("that cannot be started does not stop the fleet, and its calls say why", async () => {
    const tools = [defineMcpServer({ name: "typo", command: "no-such-program" }).tool("order")];
    const other = await startTestFleet({ tools });
    try {
      const { error } = await plain("/tools/call", { name: "order" }, other);
      expect(error.message).toBe("The MCP server typo is unavailable: spawn no-such-program ENOENT");
    } finally {
      await other.stop();
    }
  });
});

test.each([
  [{ name: "shop", url: "shop.example" }, {}, 'tools["order"].mount.server.url is "shop.example". It must be an http'],
  [{ name: "shop", command: "shop", arg: [] }, {}, 'has no option "arg"'],
  [{ name: "shop", command: "shop" }, { kind: "write" }, 'It must be "read" or "external"'],
  [{ name: "shop", command: "shop" }, { aproval: true }, 'has no option "aproval"'],
])("a mistake in a mount is named: %j %j", (server, options, message) => {
  expect(() => flattenConfig({ tools: [defineMcpServer(server).tool("order", options)] })).toThrow(message);
});
