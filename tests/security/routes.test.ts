import { randomUUID } from "node:crypto";
import type { Client } from "@grpc/grpc-js";
import { SmartRouter } from "hono/router/smart-router";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { rpc, V1 } from "../gateway/a2a-rig.ts";
import { http } from "../gateway/rig.ts";
import { EVERY_SCOPE, startKeyedFleet, type KeyedFleet } from "./keyed-fleet.ts";
import { a2aProbes, grpcClient, grpcMethods, httpProbe, type Probe, type Reply } from "./probes.ts";
import { a2aMethods, gatewayRoutes, queueBoard, toolRoutes, workerRoutes } from "./route-table.ts";
import type { Audience, Things } from "./route-table.ts";

/** In every message of the owner's conversation, and in what the owner's tenant has besides. */
const SAID = "what-the-owner-said";
const KEPT = "what-the-owner-keeps";

let fleet: KeyedFleet;
let grpc: Client;
let owner: Awaited<ReturnType<KeyedFleet["addKey"]>>;
let things: Things;
let served: string[];
let probes: Probe[];

beforeAll(async () => {
  const added = vi.spyOn(SmartRouter.prototype, "add");
  fleet = await startKeyedFleet();
  served = servedRoutes(added.mock);
  added.mockRestore();

  grpc = await grpcClient(fleet.url);
  const rows = (role: string, url: string, table: typeof toolRoutes) =>
    Object.entries(table).map(([route, row]) => httpProbe(role, new URL(url).origin, route, row));
  const board = served.flatMap((route) => /^gateway (\w+ \/queues.*)/.exec(route)?.[1] ?? []);
  probes = [
    ...a2aProbes(fleet.url, grpc),
    ...rows("gateway", fleet.url, Object.fromEntries(board.map((route) => [route, queueBoard]))),
    ...rows("gateway", fleet.url, gatewayRoutes),
    ...rows("tools", fleet.toolsUrl, toolRoutes),
    ...rows("worker", fleet.workerUrl, workerRoutes),
  ];
  owner = await fleet.addKey({ tenant: "owner" });
  things = await makeThings();
});

afterAll(async () => {
  grpc.close();
  await fleet.stop();
});

/** What the roles have really mounted. Each server has one router with /health, which gets all of its routes. */
function servedRoutes({ calls, contexts }: { calls: unknown[][]; contexts: unknown[] }): string[] {
  const routers = new Map<unknown, Set<string>>();
  for (const [index, [method, path]] of calls.entries()) {
    const routes = routers.get(contexts[index]) ?? new Set();
    routers.set(contexts[index], routes);
    if (method !== "ALL") routes.add(`${String(method)} ${String(path)}`);
  }
  return [...routers.values()]
    .filter((routes) => routes.has("GET /health"))
    .flatMap((routes) => {
      const role = routes.has("GET /api/tasks") ? "gateway" : routes.has("POST /mcp") ? "tools" : "worker";
      return Array.from(routes, (route) => `${role} ${route}`);
    });
}

async function makeThings(): Promise<Things> {
  const { client, headers } = owner;
  const [context, pushConfig, user] = [randomUUID(), randomUUID(), randomUUID()];
  const hookUrl = fleet.receiver.endpoint().url;
  const send = async (text: string, more = {}) =>
    (await client.submit({ text: `${text} ${SAID}`, contextId: context, wait: true, ...more })).id;
  const ended = await send("work", { webhook: { url: hookUrl } });
  await send("remember", { agent: "graph" });
  await send("approve");
  const asking = await send("ask");
  const config = { taskId: asking, id: pushConfig, url: `${hookUrl}?${SAID}` };
  await rpc(`${fleet.url}/a2a/router`, "CreateTaskPushNotificationConfig", config, { ...V1, ...headers });
  const document = `${randomUUID()}.md`;
  await client.addDocument({ source: document, title: KEPT, text: KEPT });
  await fleet.query("insert into taskfleet.profiles values ('owner', $1, $2)", [user, { city: KEPT }]);
  const schedule = await client.createSchedule({ name: randomUUID(), cron: "0 0 29 2 *", agent: "router", text: SAID });
  return {
    ended,
    child: (await client.list({ parentId: ended })).items[0]!.id,
    asking,
    approval: (await client.approvals()).items[0]!.id,
    delivery: (await client.deliveries({ taskId: ended })).items[0]!.id,
    context,
    pushConfig,
    document,
    schedule: schedule.name,
    user,
    hookUrl,
  };
}

function nobodysThings(): Things {
  const ids = Object.fromEntries(Object.keys(things).map((name) => [name, randomUUID()]));
  return { ...things, ...ids, document: `${randomUUID()}.md`, hookUrl: things.hookUrl };
}

const guarded = (): Probe[] => probes.filter(({ may }) => may !== "anyone");
// A refusal may repeat the id that it was given.
const refusalOf = ({ status, text }: Reply) => (status < 400 ? "" : text.replace(/[\da-f]{8}-[\da-f-]{27}/g, "<id>"));
const contentOf = ({ status, text }: Reply) => (status < 400 ? text : "");

test("the table has every route that a role serves and every A2A method, and no other", () => {
  expect(new Set(probes.flatMap(({ route }) => route ?? []))).toEqual(new Set(served));
  expect(Object.keys(a2aMethods).toSorted()).toEqual([...grpcMethods.keys()].toSorted());
});

test("with no key or an unknown one, only what is for anyone answers", async () => {
  for (const { name, may, send } of probes) {
    const { status, text } = await send(undefined, things);
    expect.soft(status, name).toBe(may === "anyone" ? 200 : 401);
    expect.soft(text, name).not.toContain(SAID);
  }
  for (const { name, send } of guarded()) expect.soft((await send("tfk_unknown", things)).status, name).toBe(401);
});

test("each scope and each kind of token opens its own routes, and gets 403 from the rest", async () => {
  const maker = await fleet.addKey();
  const browser = await maker.client.createToken();
  const { headers } = await http(`${fleet.url}/api/queues/sign-in`, {}, maker.headers);
  const credentials = new Map<Audience, string>([
    ["browser", browser.token],
    ["queues", /=(\w+)/.exec(headers.get("set-cookie")!)![1]!],
  ]);
  for (const scope of EVERY_SCOPE) credentials.set(scope, (await fleet.addKey({ scopes: [scope] })).key);

  const missing = { ...nobodysThings(), context: browser.contextId };
  for (const { name, may, send } of guarded()) {
    for (const [audience, credential] of credentials) {
      const { status } = await send(credential, missing);
      const outcome = status === 401 || status === 403 || status >= 500 ? status : "let in";
      expect.soft(outcome, `${name} as ${audience}`).toBe(may.includes(audience) ? "let in" : 403);
    }
  }
});

test("to another tenant's key, whatever the owner has is exactly like something missing", async () => {
  const stranger = await fleet.addKey();
  const ownIds = [things.ended, things.child, things.asking, things.approval, things.delivery];
  const nobodys = nobodysThings();
  const { client } = owner;
  const readAll = () => Promise.all([client.list(), client.documents(), client.profile(things.user)]);
  const before = await readAll();
  for (const { name, owned, send } of guarded()) {
    const [real, missing] = [await send(stranger.key, things), await send(stranger.key, nobodys)];
    expect.soft(real.status, name).toBe(owned ? 404 : missing.status);
    expect.soft(refusalOf(real), name).toBe(refusalOf(missing));
    expect.soft(contentOf(real), name).not.toMatch(new RegExp([SAID, KEPT, ...ownIds].join("|")));
  }
  expect(await readAll()).toEqual(before);
});

test("a key or a token of the owner's tenant that is for something else sees nothing of the conversation", async () => {
  const { key } = await fleet.addKey({ tenant: "owner", agents: ["city"], scopes: ["tasks", "approve"] });
  const { token } = await owner.client.createToken();
  const before = await owner.client.list({ contextId: things.context });
  for (const { name, owned, send } of guarded()) {
    for (const credential of [key, token]) {
      const reply = await send(credential, things);
      expect.soft(!owned || [403, 404].includes(reply.status), `${name}: ${reply.status}`).toBe(true);
      expect.soft(contentOf(reply), name).not.toMatch(new RegExp([SAID, things.ended, things.asking].join("|")));
    }
  }
  expect(await owner.client.list({ contextId: things.context })).toEqual(before);
});

// Without this, a misspelt path in the table would pass the tests above.
test("the same requests reach what they name when the owner makes them", async () => {
  for (const { name, may, send } of guarded()) {
    if (may === queueBoard.may) continue;
    const { status, text } = await send(owner.key, things);
    expect.soft(status < 300 || status === 409 || /already ended/.test(text), `${name}: ${status} ${text}`).toBe(true);
  }
});
