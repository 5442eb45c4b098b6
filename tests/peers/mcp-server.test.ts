import { spawn } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, type Transport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { packageRoot } from "../../apps/launcher/package-root.ts";
import { commandFile } from "../../apps/launcher/role-process.ts";
import { joinLocalServices } from "../../apps/launcher/services/local-services.ts";
import { defineTool, ToolError } from "../../sdk/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { guardedNote, note, notesConfig } from "../support/notes.ts";
import { projectFolder } from "../support/processes.ts";
import { queryOnce } from "../support/services.ts";

const PAGE = "http://localhost:5173";
const revisions = [
  ["2025-11-25", "legacy"],
  ["2026-07-28", { pin: "2026-07-28" }],
] as const;

const halve = defineTool({
  name: "halve",
  description: "Halve an even number",
  kind: "read",
  input: z.object({ n: z.int() }),
  output: z.object({ half: z.int() }),
  run({ n }) {
    if (n % 2) throw new ToolError(`${n} is odd`, { code: "odd" });
    return { half: n / 2 };
  },
});

let fleet: TestFleet;
beforeAll(async () => {
  const config = { tools: [halve, note, guardedNote], include: [notesConfig] };
  fleet = await startTestFleet(config, { settings: { corsOrigins: [PAGE] } });
});
afterAll(() => fleet.stop());

async function connect(transport: Transport, mode: (typeof revisions)[number][1]) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(transport);
  onTestFinished(() => client.close());
  return client;
}

const mcpHeaders = { "Content-Type": "application/json", Accept: "application/json, text/event-stream" };
const send = (path: string, init?: RequestInit) => fetch(new URL(path, fleet.toolsUrl), init);
const post = (path: string, body: unknown) =>
  send(path, { method: "POST", headers: mcpHeaders, body: typeof body === "string" ? body : JSON.stringify(body) });

describe.each(revisions)("revision %s over HTTP", (revision, mode) => {
  const open = () => connect(new StreamableHTTPClientTransport(new URL(fleet.toolsUrl)), mode);

  test("lists tools with their schemas, and annotations that follow their kinds", async () => {
    const client = await open();
    expect(client.getNegotiatedProtocolVersion()).toBe(revision);
    expect((await client.listTools()).tools.slice(0, 2)).toMatchObject([
      {
        name: "halve",
        inputSchema: { required: ["n"] },
        outputSchema: { required: ["half"] },
        annotations: { readOnlyHint: true, destructiveHint: false, idempotentHint: true, openWorldHint: false },
      },
      { name: "note", annotations: { readOnlyHint: false, destructiveHint: true, idempotentHint: false } },
    ]);
  });

  test("gives a result as data and as text, a tool's failure as a result, and an unknown tool as an error", async () => {
    const client = await open();
    const halved = (n: unknown) => client.callTool({ name: "halve", arguments: { n } });
    expect(await halved(8)).toMatchObject({ structuredContent: { half: 4 }, content: [{ text: '{"half":4}' }] });
    expect(await halved(7)).toMatchObject({ isError: true, content: [{ text: "7 is odd" }] });
    expect(await halved("8")).toMatchObject({ isError: true, content: [{ text: expect.stringContaining("n: ") }] });
    await expect(client.callTool({ name: "double" })).rejects.toMatchObject({ code: -32602 });
  });
});

describe("bad requests", () => {
  test.each([
    ["broken JSON", '{"jsonrpc":', 400, -32700],
    ["no body", "", 400, -32700],
    ["null", "null", 400, -32600],
    ["something else than JSON-RPC", { name: "halve" }, 400, -32600],
    ["an unknown method", { jsonrpc: "2.0", id: 1, method: "resources/list" }, 200, -32601],
    ["a call with no name", { jsonrpc: "2.0", id: 1, method: "tools/call", params: {} }, 200, -32602],
    ["more than 4 MiB", { padding: "x".repeat(4 * 1024 * 1024) }, 413, -32600],
  ])("/mcp refuses %s", async (_, body, status, code) => {
    const response = await post("/mcp", body);
    expect([response.status, (await response.json()).error.code]).toEqual([status, code]);
  });

  test("/mcp has no stream to open and no session to end", async () => {
    for (const method of ["GET", "DELETE"]) expect((await send("/mcp", { method })).status).toBe(405);
  });
});

describe("the routes for curl", () => {
  test("list and call", async () => {
    expect((await (await send("/tools/list")).json()).tools[0]).toMatchObject({ name: "halve", kind: "read" });
    // With no Content-Type, as from a bare `curl -d`.
    const response = await send("/tools/call", { method: "POST", body: '{"name":"halve","arguments":{"n":8}}' });
    expect(await response.json()).toEqual({ success: true, result: { half: 4 } });
  });

  test.each([
    ["{", 400, "invalid_request"],
    [{ name: "halve", arguments: [8] }, 400, "invalid_request"],
    [{ name: "halve" }, 400, "invalid_arguments"],
    [{ name: "double" }, 404, "unknown_tool"],
    [{ name: "halve", arguments: { n: 7 } }, 200, "odd"],
    [{ name: "guarded_note", arguments: { text: "hi" } }, 202, "approval_pending"],
  ])("answer %j with %i %s", async (body, status, code) => {
    const response = await post("/tools/call", body);
    expect(response.status).toBe(status);
    expect(await response.json()).toMatchObject({ success: false, error: { code } });
  });
});

describe("web pages", () => {
  test.each(["/mcp", "/tools/call"])(
    "%s refuses another host's name, and an origin that is not listed",
    async (path) => {
      const statusWith = (headers: Record<string, string>) =>
        new Promise((resolve) => {
          const options = { method: "POST", headers };
          request(new URL(path, fleet.toolsUrl), options, (response) => resolve(response.resume().statusCode)).end("{");
        });
      expect(await statusWith({ Host: "rebound.example" })).toBe(403);
      expect(await statusWith({ Origin: "https://elsewhere.example" })).toBe(403);
      expect(await statusWith({ Origin: "null" })).toBe(403);
      expect(await statusWith({ Origin: PAGE })).toBe(400);
    },
  );

  test("a listed origin passes the preflight with MCP's headers, and may read the reply", async () => {
    const asked = { "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "mcp-protocol-version" };
    const preflight = await send("/mcp", { method: "OPTIONS", headers: { Origin: PAGE, ...asked } });
    expect(preflight.headers.get("access-control-allow-headers")).toBe("mcp-protocol-version");
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" });
    const reply = await send("/mcp", { method: "POST", headers: { ...mcpHeaders, Origin: PAGE }, body });
    for (const { ok, headers } of [preflight, reply]) {
      expect([ok, headers.get("access-control-allow-origin")]).toEqual([true, PAGE]);
    }
  });

  test("origins are read as people write them", () => {
    const read = (list: string) => readSettings({ TASKFLEET_CORS_ORIGINS: list }).corsOrigins;
    expect(read("https://App.example.com:443/, http://localhost:5173,")).toEqual(["https://app.example.com", PAGE]);
    for (const bad of ["*", "localhost:5173"]) expect(() => read(bad)).toThrow(/TASKFLEET_CORS_ORIGINS.*such as/);
  });
});

describe("tools --stdio", () => {
  const config = `
    import { defineTool } from "taskfleet";
    import { z } from "${join(packageRoot, "node_modules/zod/index.js")}";
    console.log("A line that is not MCP");
    const jot = defineTool({
      name: "jot", description: "Jot", kind: "write", input: z.object({ text: z.string() }), output: z.object({}),
      run: ({ text }, { db }) => db.query("insert into notes (text) values ($1)", [text]),
    });
    export default { tools: [jot], migrations: { notes: "create table notes (text text)" } };`;

  function open(cwd: string, mode: (typeof revisions)[number][1]) {
    const args = [commandFile, "tools", "--stdio"];
    return connect(new StdioClientTransport({ command: process.execPath, args, cwd, stderr: "ignore" }), mode);
  }

  test("starts the local services, which a second client joins, and stops them when its client leaves", async () => {
    const cwd = await projectFolder({ "taskfleet.config.mjs": config });
    const first = await open(cwd, "legacy");
    const second = await open(cwd, { pin: "2026-07-28" });
    for (const client of [first, second]) {
      await client.callTool({ name: "jot", arguments: { text: client.getNegotiatedProtocolVersion() } });
    }
    const { databaseUrl } = (await joinLocalServices(join(cwd, ".taskfleet")))!;
    const rows = await queryOnce(databaseUrl, "select text from notes order by text");
    expect(rows).toEqual([{ text: "2025-11-25" }, { text: "2026-07-28" }]);

    const _meta = { "taskfleet/call": { taskId: crypto.randomUUID(), lease: 1, key: "k" } };
    await expect(first.callTool({ name: "jot", _meta })).rejects.toThrow("Only a worker may call for a task");

    await second.close();
    await first.close();
    await expect(queryOnce(databaseUrl, "select 1")).rejects.toThrow("ECONNREFUSED");
  });

  test("writes nothing but MCP to stdout, outlives a bad line, and exits at the end of its input", async () => {
    const cwd = await projectFolder({ "taskfleet.config.mjs": config });
    const { databaseUrl: DATABASE_URL, redisUrl: REDIS_URL } = fleet.services;
    const child = spawn(process.execPath, [commandFile, "tools", "--stdio"], {
      cwd,
      env: { DATABASE_URL, REDIS_URL },
      stdio: ["pipe", "pipe", "ignore"],
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    child.stdin.write(`not json\r\n${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" })}\r\n`);
    const lines = createInterface(child.stdout);
    const [line] = await once(lines, "line");
    expect(JSON.parse(line)).toMatchObject({ id: 1, result: { tools: [{ name: "jot" }] } });
    const inexact = '{"name": "jot", "arguments": {"id": 1234567890123456789}}';
    child.stdin.write(`{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": ${inexact}}\n`);
    const [refusal] = await once(lines, "line");
    expect(JSON.parse(refusal)).toMatchObject({ id: 2, error: { message: expect.stringContaining("as a string") } });
    child.stdin.end();
    expect(await once(child, "exit")).toEqual([0, null]);
  });
});
