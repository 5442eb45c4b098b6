import { randomUUID } from "node:crypto";
import { AgentCard } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { Client as McpClient, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Hono } from "hono";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { allow, audiencesOf } from "../../apps/gateway/access/allow.ts";
import { checkRights } from "../../apps/gateway/access/gate.ts";
import type { Env } from "../../apps/gateway/http/request.ts";
import { createClient } from "../../sdk/client/index.ts";
import { LOCAL_CALLER } from "../../shared/keys/index.ts";
import { readSettings, type Settings } from "../../shared/settings/index.ts";
import { CALL_META } from "../../shared/tools/index.ts";
import { rpc, says, V1 } from "../gateway/a2a-rig.ts";
import { http, openEvents } from "../gateway/rig.ts";
import { ended, pendingApprovals } from "../support/notes.ts";
import { runCommand } from "../support/processes.ts";
import { bearer, startKeyedFleet, type KeyedFleet } from "./keyed-fleet.ts";
import { callGrpc, grpcClient } from "./probes.ts";

let fleet: KeyedFleet;
beforeAll(async () => {
  fleet = await startKeyedFleet();
});
afterAll(() => fleet.stop());

const statusOf = async (url: string, key: string) => (await http(url, undefined, bearer(key))).status;
const toolsUrl = (path: string) => new URL(path, fleet.toolsUrl).href;
const limited = (limits: Partial<Settings["tenantLimits"]>) =>
  fleet.addGateway({ tenantLimits: { ...fleet.settings.tenantLimits, ...limits } });

describe("keys", () => {
  const keys = (...args: string[]) => runCommand(["keys", ...args], { services: fleet.services });

  test("the commands name a mistake, and never repeat what may be a key", async () => {
    const [misspelt, unknown] = await Promise.all([keys("create", "--scopes", "task"), keys("revoke", "tfk_unknown")]);
    expect(misspelt).toMatchObject({ code: 1, stderr: expect.stringContaining("tasks, approve, admin") });
    expect(unknown).toMatchObject({ code: 1, stderr: expect.not.stringContaining("tfk_") });
  });

  test("the commands make, list and revoke a key, and only its hash is stored", async () => {
    const options = ["--tenant", " acme ", "--scopes", "Tasks, approve", "--agents", "city,ctiy", "--name", "shop"];
    const made = await keys("create", ...options, "--json");
    expect(made.stderr).toContain("no agent is registered as ctiy");
    const { id, key, ...rest } = JSON.parse(made.stdout);
    expect(rest).toEqual({});
    const grant = { name: "shop", tenant: "acme", scopes: ["tasks", "approve"], agents: ["city", "ctiy"] };
    expect(await createClient({ url: fleet.url, apiKey: key }).me()).toMatchObject({ auth: "keys", caller: grant });
    expect(JSON.stringify(await fleet.query("select k::text from taskfleet.keys k"))).not.toContain(key.slice(4));

    expect((await keys("revoke", key)).stdout).toContain(`${id} is revoked`);
    const { items } = JSON.parse((await keys("list", "--tenant", "acme", "--json")).stdout);
    expect(items).toEqual([{ id, ...grant, roles: [], createdAt: expect.any(String), revokedAt: expect.any(String) }]);
  });

  test("revoking a key ends it, its tokens and its open streams on every replica, and no other's", async () => {
    const other = await fleet.addGateway();
    const { key, client, headers, tenant, revoke } = await fleet.addKey();
    const spared = await fleet.addKey({ tenant });
    const { token, contextId } = await client.createToken();
    const { id } = await client.submit({ text: "ask", contextId, wait: true });
    const events = `${other}/api/tasks/${id}/events`;
    const streams = [await openEvents(events, { headers }), await openEvents(`${events}?token=${token}`)];
    const kept = await openEvents(events, { headers: spared.headers });
    const statuses = () =>
      Promise.all([
        ...[fleet.url, other].flatMap((url) => [key, token].map((each) => statusOf(`${url}/api/tasks/${id}`, each))),
        statusOf(toolsUrl("/tools/list"), key),
      ]);
    expect(await statuses()).toEqual([200, 200, 200, 200, 200]);

    await revoke();
    await expect.poll(statuses, { interval: 100 }).toEqual([401, 401, 401, 401, 401]);
    await Promise.all(streams.map((stream) => stream.ended));
    await spared.client.answer(id, "Yes");
    expect((await kept.ended).at(-1)?.event).toBe("done");
  });

  test("a key is not taken from a URL, and a page can learn that one is needed", async () => {
    const { key } = await fleet.addKey();
    const { status, headers } = await http(`${fleet.url}/api/tasks?token=${key}`);
    expect([status, headers.get("www-authenticate")]).toEqual([401, "Bearer"]);
    expect(await fleet.client.me()).toEqual({ auth: "keys", caller: null });
    expect((await http(`${fleet.url}/api/tasks`, undefined, { authorization: `bearer  ${key}` })).status).toBe(200);
  });

  test("a list of agents bounds where a key sends, and it sees all that those agents delegate", async () => {
    const { client } = await fleet.addKey({ agents: ["city"] });
    await expect(client.submit({ agent: "router", text: "Hello" })).rejects.toMatchObject({ status: 403 });
    await expect(client.createToken({ agent: "router" })).rejects.toMatchObject({ status: 403 });
    const root = await client.submit({ text: "work", wait: true });
    expect(root).toMatchObject({ agent: "city", state: "completed" });
    const [child] = (await client.list({ parentId: root.id })).items;
    expect(await client.get(child!.id)).toMatchObject({ agent: "graph" });
  });

  test("a decision over A2A needs the scope approve, and is recorded under its key's name", async () => {
    const { client, tenant, headers } = await fleet.addKey({ scopes: ["tasks"] });
    const { id } = await client.submit({ text: "approve", wait: true });
    const [approval] = await pendingApprovals(client, id);
    const params = says("", { taskId: id, parts: [{ data: { approvalId: approval!.id, decision: "approve" } }] });
    const request = { jsonrpc: "2.0", id: 1, method: "SendMessage", params };
    expect((await http(`${fleet.url}/a2a/router`, request, { ...V1, ...headers })).status).toBe(403);
    expect(await client.approval(approval!.id)).toMatchObject({ state: "pending" });

    const approver = await fleet.addKey({ tenant, name: "dana" });
    await rpc(`${fleet.url}/a2a/router`, "SendMessage", params, { ...V1, ...approver.headers });
    expect(await client.approval(approval!.id)).toMatchObject({ state: "approved", decidedBy: "dana" });
  });

  test("cards declare the scheme to clients of both versions", async () => {
    const official = await new ClientFactory().createFromUrl(`${fleet.url}/a2a/city/`);
    const { headers } = await fleet.addKey();
    const card = await official.getAgentCard({ serviceParameters: headers });
    expect(card.securitySchemes.bearer?.scheme).toMatchObject({ $case: "httpAuthSecurityScheme" });
    const current = AgentCard.fromJSON((await http(`${fleet.url}/agent-card`, undefined, V1)).body);
    expect(current.securityRequirements).toEqual(
      ["bearer", "oidc"].map((name) => ({ schemes: { [name]: { list: [] } } })),
    );
    const openIdConnectUrl = `${fleet.issuer.url}/.well-known/openid-configuration`;
    expect(card.securitySchemes.oidc?.scheme).toMatchObject({ value: { openIdConnectUrl } });
    expect((await http(`${fleet.url}/agent-card`)).body).toMatchObject({
      securitySchemes: {
        bearer: { type: "http", scheme: "bearer" },
        oidc: { type: "openIdConnect", openIdConnectUrl },
      },
      security: [{ bearer: [] }, { oidc: [] }],
    });
  });

  test("signing in to Bull Board sets a cookie that opens that and nothing else", async () => {
    const { headers } = await fleet.addKey({ scopes: ["deployment"] });
    const signedIn = await http(`${fleet.url}/api/queues/sign-in`, {}, headers);
    const [cookie = "", ...attributes] = signedIn.headers.get("set-cookie")!.split("; ");
    expect(attributes).toEqual(expect.arrayContaining(["Path=/queues", "HttpOnly", "SameSite=Strict"]));
    const open = async (url: string) => (await fetch(url, { headers: { cookie } })).status;
    const urls = [signedIn.body.url, `${fleet.url}/queues/api/queues`, `${fleet.url}/api/workers`];
    expect(await Promise.all(urls.map(open))).toEqual([200, 200, 401]);
  });

  test("a route that declares nothing is closed to all, though a later wildcard is open", async () => {
    const app = new Hono<Env>()
      .get("/forgotten", (c) => c.json(audiencesOf(c)))
      .get("/*", allow("anyone"), (c) => c.json(audiencesOf(c)));
    expect(await (await app.request("/forgotten")).json()).toEqual([]);
    expect(await (await app.request("/other")).json()).toEqual(["anyone"]);
    expect(() => checkRights({ ...LOCAL_CALLER }, [])).toThrow("This route is closed");
  });

  test("an address other than loopback is accepted only with keys", () => {
    expect(() => readSettings({ HOST: "0.0.0.0" })).toThrow("TASKFLEET_AUTH=keys");
    expect(readSettings({ HOST: "0.0.0.0", TASKFLEET_AUTH: "Keys" })).toMatchObject({ host: "0.0.0.0", auth: "keys" });
  });
});

describe("the tool service", () => {
  test("an MCP client calls as its key's tenant, and cannot speak for a task", async () => {
    const { client, headers } = await fleet.addKey();
    const mcp = new McpClient({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
    await mcp.connect(new StreamableHTTPClientTransport(new URL(fleet.toolsUrl), { requestInit: { headers } }));
    const call = { name: "guarded_note", arguments: { text: "Direct" } };
    await mcp.callTool(call);
    const _meta = { [CALL_META]: { taskId: randomUUID(), lease: 1, key: "note" } };
    await expect(mcp.callTool({ ...call, _meta })).rejects.toThrow("Only a worker");

    const [approval] = (await client.approvals()).items;
    await client.approve(approval!.id);
    const stranger = await fleet.addKey();
    expect((await http(toolsUrl("/tools/call"), call, stranger.headers)).status).toBe(202);
    expect((await mcp.callTool(call)).structuredContent).toEqual({ id: expect.any(Number) });
    await mcp.close();
  });

  test("an idempotency key is each tenant's own", async () => {
    const call = { name: "note", arguments: { text: "Direct" } };
    const [one, other] = [await fleet.addKey(), await fleet.addKey()];
    const ids = [];
    for (const { headers } of [one, other, one]) {
      ids.push(
        (await http(toolsUrl("/tools/call"), call, { ...headers, "idempotency-key": "nightly" })).body.result.id,
      );
    }
    expect(ids).toEqual([ids[0], ids[0] + 1, ids[0]]);
  });

  test("a key with a list of agents has only their tools", async () => {
    const call = { name: "note", arguments: { text: "Direct" } };
    const [without, having] = [await fleet.addKey({ agents: ["graph"] }), await fleet.addKey({ agents: ["city"] })];
    expect((await http(toolsUrl("/tools/list"), undefined, without.headers)).body).toEqual({ tools: [] });
    expect((await http(toolsUrl("/tools/call"), call, without.headers)).status).toBe(404);
    expect((await http(toolsUrl("/tools/call"), call, having.headers)).status).toBe(200);
  });

  test("arguments that are nested too deep are refused", async () => {
    const deep = `{"name": "note", "arguments": {"text": ${"[".repeat(50_000)}${"]".repeat(50_000)}}}`;
    const { status, body } = await http(toolsUrl("/tools/call"), deep, (await fleet.addKey()).headers);
    expect([status, body.error.message]).toEqual([400, "JSON may be nested 64 levels deep"]);
  });
});

describe("a tenant's limits", () => {
  test("requests past the rate get 429 and Retry-After, whichever of its keys and bindings they use", async () => {
    const url = await limited({ requestsPerMinute: 2 });
    const first = await fleet.addKey();
    const second = await fleet.addKey({ tenant: first.tenant });
    for (const { key } of [first, second]) expect(await statusOf(`${url}/api/agents`, key)).toBe(200);
    const { status, headers, body } = await http(`${url}/api/agents`, undefined, first.headers);
    expect([status, body.error.code]).toEqual([429, "rate_limited"]);
    expect(Number(headers.get("retry-after"))).toSatisfy((seconds) => seconds >= 1 && seconds <= 30);
    const grpc = await grpcClient(url);
    expect((await callGrpc(grpc, "ListTasks", {}, second.key)).status).toBe(429);
    grpc.close();
    expect(await statusOf(`${url}/api/agents`, (await fleet.addKey()).key)).toBe(200);
  });

  test("a full queue refuses new tasks on every binding and replica, until there is room", async () => {
    const [url, other] = [await limited({ queuedTasks: 5 }), await limited({ queuedTasks: 5 })];
    const { headers, client } = await fleet.addKey();
    const request = { agent: "idle", text: "Hello" };
    const send = (to: string, more = {}) => http(`${to}/api/tasks`, request, { ...headers, ...more });
    const first = await send(url, { "idempotency-key": "first" });
    const burst = await Promise.all(Array.from({ length: 20 }, () => send(url)));
    expect(burst.filter(({ status }) => status === 202).length).toBeLessThanOrEqual(4);
    await expect.poll(async () => (await send(url), (await client.list()).items.length)).toBe(5);

    const a2a = says("Hello", {}, { returnImmediately: true });
    const refusals = [
      await send(other),
      await http(`${url}/a2a/idle/message:send`, a2a, { ...V1, ...headers }),
      await http(
        `${url}/a2a/idle`,
        { jsonrpc: "2.0", id: 1, method: "SendMessage", params: a2a },
        { ...V1, ...headers },
      ),
      await http(`${url}/query`, { query: "Hello" }, headers),
    ];
    for (const refusal of refusals) expect([refusal.status, refusal.headers.get("retry-after")]).toEqual([429, "5"]);
    expect((await send(url, { "idempotency-key": "first" })).body.id).toBe(first.body.id);
    expect((await send(url, (await fleet.addKey()).headers)).status).toBe(202);

    await client.cancel(first.body.id);
    await expect.poll(async () => (await send(url)).status).toBe(202);
  });

  test("tasks that have run take no room in the queue", async () => {
    const client = createClient({ url: await limited({ queuedTasks: 1 }), apiKey: (await fleet.addKey()).key });
    for (const text of ["one", "ask", "two"]) await client.submit({ text, wait: true });
    expect((await client.list()).items).toHaveLength(3);
  });

  test("a stream past the limit is refused before anything is stored, and a closed one makes room", async () => {
    const url = await limited({ openStreams: 1 });
    const { client, headers } = await fleet.addKey();
    const { id } = await client.submit({ text: "ask", wait: true });
    const stream = await openEvents(`${url}/api/tasks/${id}/events`, { headers });
    const refusals = [
      await http(`${url}/query`, { query: "Hello" }, headers),
      await http(`${url}/api/tasks/${id}/messages`, { text: "Yes", wait: true }, headers),
      await http(`${url}/a2a/router/tasks/${id}:subscribe`, {}, { ...V1, ...headers }),
    ];
    for (const refusal of refusals) expect([refusal.status, refusal.headers.get("retry-after")]).toEqual([429, "2"]);
    expect((await http(`${url}/a2a/router/tasks/${id}`, undefined, { ...V1, ...headers })).status).toBe(200);
    expect((await client.list()).items).toMatchObject([{ id, state: "input-required" }]);

    await stream.drop();
    const answer = async () =>
      (await http(`${url}/api/tasks/${id}/messages`, { text: "Yes", wait: true }, headers)).status;
    await expect.poll(answer).toBe(200);
  });

  test("a conversation of 10,000 turns takes no new task, and its open one can still end", async () => {
    const { client } = await fleet.addKey();
    const { id, contextId } = await client.submit({ text: "ask", wait: true });
    await fleet.query("update taskfleet.turns set position = 10000 where context_id = $1 and position = 2", [
      contextId,
    ]);
    await expect(client.submit({ text: "Hello", contextId })).rejects.toMatchObject({ code: "context_full" });
    await client.answer(id, "Yes");
    expect(await ended(client, id)).toMatchObject({ state: "completed" });
  });
});
