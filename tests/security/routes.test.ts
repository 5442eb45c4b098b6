import { randomUUID } from "node:crypto";
import type { Client } from "@grpc/grpc-js";
import { SmartRouter } from "hono/router/smart-router";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { rpc, V1 } from "../gateway/a2a-rig.ts";
import { http } from "../gateway/rig.ts";
import type { Client as FleetClient, Scope } from "../../sdk/client/index.ts";
import { EVERY_SCOPE, startKeyedFleet, type KeyedFleet } from "./keyed-fleet.ts";
import { a2aProbes, grpcClient, grpcMethods, httpProbe, type Probe, type Reply } from "./probes.ts";
import {
  a2aMethods,
  gatewayRoutes,
  queueBoard,
  toolRoutes,
  waysIn,
  waysToDecide,
  workerRoutes,
} from "./route-table.ts";
import type { Audience, Row, Things, Ways } from "./route-table.ts";

/** In every message of the owner's conversation, and in what the owner's tenant has besides. */
const SAID = "what-the-owner-said";
const KEPT = "what-the-owner-keeps";

let fleet: KeyedFleet;
let grpc: Client;
let owner: Awaited<ReturnType<KeyedFleet["addKey"]>>;
let user: Awaited<ReturnType<KeyedFleet["addPerson"]>>;
/** Around a conversation that the owner's key began, and around one that a user of that tenant began. */
let things: Things;
let usersThings: Things;
let served: string[];
let probes: Probe[];

beforeAll(async () => {
  const added = vi.spyOn(SmartRouter.prototype, "add");
  fleet = await startKeyedFleet();
  served = servedRoutes(added.mock);
  added.mockRestore();

  grpc = await grpcClient(fleet.url);
  const board = served.flatMap((route) => /^gateway (\w+ \/queues.*)/.exec(route)?.[1] ?? []);
  probes = [
    ...a2aProbes(fleet.url, grpc, a2aMethods),
    ...rows("gateway", fleet.url, Object.fromEntries(board.map((route) => [route, queueBoard]))),
    ...rows("gateway", fleet.url, gatewayRoutes),
    ...rows("tools", fleet.toolsUrl, toolRoutes),
    ...rows("worker", fleet.workerUrl, workerRoutes),
  ];
  owner = await fleet.addKey({ tenant: "owner" });
  user = await fleet.addPerson({ tenant: "owner" });
  things = await makeThings(owner.client, randomUUID());
  usersThings = await makeThings(user.client, user.sub);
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

const rows = (role: string, url: string, table: Record<string, Row>): Probe[] =>
  Object.entries(table).map(([route, row]) => httpProbe(role, new URL(url).origin, route, row));

const probesOf = ({ routes, methods }: Ways): Probe[] => [
  ...rows("gateway", fleet.url, routes),
  ...a2aProbes(fleet.url, grpc, methods),
];

/** `sender` holds the conversation, and the owner's key makes the rest. */
async function makeThings(sender: FleetClient, userId: string): Promise<Things> {
  const { client, headers } = owner;
  const [context, pushConfig] = [randomUUID(), randomUUID()];
  const hookUrl = fleet.receiver.endpoint().url;
  const send = async (text: string, more = {}) =>
    (await sender.submit({ agent: "router", text: `${text} ${SAID}`, contextId: context, wait: true, ...more })).id;
  const ended = await send("work");
  if (sender === client) await send("remember", { agent: "graph" });
  const approving = await send("approve");
  await send("confirm");
  const asking = await send("ask");
  for (const taskId of [ended, asking]) {
    const config = { taskId, id: pushConfig, url: `${hookUrl}?${SAID}` };
    await rpc(`${fleet.url}/a2a/router`, "CreateTaskPushNotificationConfig", config, { ...V1, ...headers });
  }
  const document = `${randomUUID()}.md`;
  await client.addDocument({ source: document, title: KEPT, text: KEPT });
  await fleet.query("insert into taskfleet.profiles values ('owner', $1, $2)", [userId, { city: KEPT }]);
  const schedule = await client.createSchedule({ name: randomUUID(), cron: "0 0 29 2 *", agent: "router", text: SAID });
  return {
    ended,
    child: (await client.list({ parentId: ended })).items[0]!.id,
    asking,
    approval: (await client.approvals({ taskId: approving })).items[0]!.id,
    delivery: (await client.deliveries({ taskId: ended })).items[0]!.id,
    context,
    pushConfig,
    document,
    schedule: schedule.name,
    user: userId,
    hookUrl,
  };
}

interface Walker {
  who: string;
  credential: string;
  rights: Audience[];
}

async function keyWith(given: Parameters<KeyedFleet["addKey"]>[0] & { scopes: Scope[] }): Promise<Walker> {
  const who = `a key with ${JSON.stringify(given)}`;
  return { who, credential: (await fleet.addKey(given)).key, rights: given.scopes };
}

/** `rights` are those that their roles should give, besides being a person. */
async function personWith(claims: { tenant?: string; sub?: string; roles?: string[] }, rights: Audience[]) {
  const who = `a person with ${JSON.stringify(claims)}`;
  return { who, credential: (await fleet.addPerson(claims)).token, rights: [...rights, "person"] } satisfies Walker;
}

const rolesFor = (scopes: Scope[]): string[] => scopes.map((scope) => `taskfleet:${scope}`);
const TENANT_SCOPES = EVERY_SCOPE.filter((scope) => scope !== "deployment");

/** The walkers go side by side, and each takes the probes in order. */
async function walk<Each>(
  walkers: (Each | Promise<Each>)[],
  over: Probe[],
  step: (each: Each, probe: Probe) => Promise<void>,
) {
  await Promise.all(
    walkers.map(async (made) => {
      const walker = await made;
      for (const probe of over) await step(walker, probe);
    }),
  );
}

function nobodysThings(): Things {
  const ids = Object.fromEntries(Object.keys(things).map((name) => [name, randomUUID()]));
  return { ...things, ...ids, document: `${randomUUID()}.md`, hookUrl: things.hookUrl };
}

const guarded = (): Probe[] => probes.filter(({ may }) => may !== "anyone");
const opens = ({ may }: Probe, { rights }: Walker): boolean => rights.some((right) => may.includes(right));
// A refusal may repeat the id that it was given.
const refusalOf = ({ status, text }: Reply) => (status < 400 ? "" : text.replace(/[\da-f]{8}-[\da-f-]{27}/g, "<id>"));
const contentOf = ({ status, text }: Reply) => (status < 400 ? text : "");

test("the table has every route that a role serves and every A2A method, and no other", () => {
  expect(new Set(probes.flatMap(({ route }) => route ?? []))).toEqual(new Set(served));
  expect(Object.keys(a2aMethods).toSorted()).toEqual([...grpcMethods.keys()].toSorted());
});

test("with no key, only what is for anyone answers", async () => {
  for (const { name, may, send } of probes) {
    const { status, text } = await send(undefined, things);
    expect.soft(status, name).toBe(may === "anyone" ? 200 : 401);
    expect.soft(text, name).not.toContain(SAID);
  }
});

test("an unknown key opens nothing, nor does a token that is no good, whatever it claims", async () => {
  const claims = { tenant: "default", roles: rolesFor(EVERY_SCOPE) };
  const faults = ["expired", "unsigned", "forged", "wrongAudience", "wrongIssuer"] as const;
  const tokens = faults.map(async (who) => ({ who, credential: await fleet.issuer[who](claims) }));
  const walkers = [{ who: "an unknown key", credential: "tfk_unknown" }, ...(await Promise.all(tokens))];
  await walk(walkers, guarded(), async ({ who, credential }, { name, send }) => {
    expect.soft((await send(credential, things)).status, `${name} as ${who}`).toBe(401);
  });
});

test("each scope, each role and each kind of token opens its own routes, and gets 403 from the rest", async () => {
  const maker = await fleet.addKey();
  const browser = await maker.client.createToken();
  const { headers } = await http(`${fleet.url}/api/queues/sign-in`, {}, maker.headers);
  const walkers: (Walker | Promise<Walker>)[] = [
    { who: "a browser token", credential: browser.token, rights: ["browser"] },
    { who: "Bull Board's cookie", credential: /=(\w+)/.exec(headers.get("set-cookie")!)![1]!, rights: ["queues"] },
    ...EVERY_SCOPE.map((scope) => keyWith({ scopes: [scope] })),
    ...EVERY_SCOPE.map((scope) => personWith({ tenant: "default", roles: rolesFor([scope]) }, [scope])),
    personWith({}, ["user"]),
    personWith({ roles: ["finance"] }, ["user"]),
    // Only the tenant `default` hands out rights over the deployment, and a scope's bare name is no scope.
    personWith({ roles: ["taskfleet:deployment", ...EVERY_SCOPE] }, ["user"]),
  ];
  const missing = { ...nobodysThings(), context: browser.contextId };
  await walk(walkers, guarded(), async (walker, probe) => {
    const { status } = await probe.send(walker.credential, missing);
    const outcome = status === 401 || status === 403 || status >= 500 ? status : "let in";
    expect.soft(outcome, `${probe.name} as ${walker.who}`).toBe(opens(probe, walker) ? "let in" : 403);
  });
});

/** To each of these, the things are exactly like missing ones, and they change none. */
async function expectHidden(hidden: Things, walkers: Promise<Walker>[]): Promise<void> {
  const { ended, child, asking, approval, delivery } = hidden;
  const telltale = new RegExp([SAID, KEPT, ended, child, asking, approval, delivery].join("|"));
  const nobodys = nobodysThings();
  const { client } = owner;
  const readAll = () =>
    Promise.all([
      client.list({ contextId: hidden.context }),
      client.approval(approval),
      client.documents(),
      client.profile(hidden.user),
      client.schedule(hidden.schedule),
      client.webhookSecret(),
    ]);
  const before = await readAll();
  await walk(walkers, guarded(), async (walker, probe) => {
    if (!opens(probe, walker)) return;
    const name = `${probe.name} as ${walker.who}`;
    const [real, missing] = [await probe.send(walker.credential, hidden), await probe.send(walker.credential, nobodys)];
    expect.soft(real.status, name).toBe(probe.owned ? 404 : missing.status);
    expect.soft(refusalOf(real), name).toBe(refusalOf(missing));
    expect.soft(contentOf(real), name).not.toMatch(telltale);
  });
  expect(await readAll()).toEqual(before);
}

test("to another tenant's key, people and users, whatever the owner has is exactly like something missing", async () => {
  await expectHidden(things, [keyWith({ scopes: TENANT_SCOPES })]);
  await expectHidden(usersThings, [
    personWith({ sub: user.sub }, ["user"]),
    personWith({ sub: user.sub, roles: [...rolesFor(TENANT_SCOPES), "finance"] }, TENANT_SCOPES),
  ]);
});

test("so it is to the tenant's other users, and to those with only an approver's role", async () => {
  for (const hidden of [things, usersThings]) {
    await expectHidden(hidden, [
      personWith({ tenant: "owner" }, ["user"]),
      personWith({ tenant: "owner", roles: ["finance"] }, ["user"]),
    ]);
  }
});

test("another user cannot send into a conversation whose id they have guessed", async () => {
  const readAll = () =>
    Promise.all([things, usersThings].map(({ context }) => owner.client.list({ contextId: context })));
  const before = await readAll();
  const other = await fleet.addPerson({ tenant: "owner" });
  for (const { name, send } of probesOf(waysIn)) {
    for (const taken of [things, usersThings]) expect.soft((await send(other.token, taken)).status, name).toBe(404);
    expect.soft((await send(other.token, nobodysThings())).status, name).toBeLessThan(300);
  }
  expect(await readAll()).toEqual(before);
});

test.each([
  ["any approver", "approve"],
  ["a role", "refund"],
  ["the caller", "confirm"],
] as const)("an approval for %s is decided by them, in every way, and by nobody else", async (_, text) => {
  const tenant = randomUUID();
  const [{ client }, asker] = [await fleet.addKey({ tenant }), await fleet.addPerson({ tenant })];
  async function ask(): Promise<Things> {
    const { id, contextId } = await asker.client.submit({ agent: "router", text, wait: true });
    const [approval] = (await client.approvals({ taskId: id })).items;
    return { ...nobodysThings(), asking: id, context: contextId, approval: approval!.id };
  }
  const pending = await ask();
  async function browserOf(contextId: string): Promise<Walker> {
    const { token } = await client.createToken({ agent: "router", contextId, metadata: { userId: asker.sub } });
    return { who: `a browser token for ${contextId}`, credential: token, rights: [] };
  }
  const allBut = (lacking: Scope) => EVERY_SCOPE.filter((scope) => scope !== lacking);
  const callers = () => [
    { who: "the user who asked", credential: asker.token, rights: [] },
    browserOf(pending.context),
    personWith({ tenant, roles: ["legal", ...rolesFor(allBut("approve"))] }, []),
    keyWith({ tenant, scopes: allBut("approve"), roles: ["finance"] }),
  ];
  const roleHolder = () => personWith({ tenant, roles: ["finance"] }, []);
  const ofThisKind = {
    approve: () => [...callers(), roleHolder()],
    refund: () => [...callers(), keyWith({ tenant, scopes: EVERY_SCOPE, roles: ["legal"] })],
    confirm: () => [roleHolder(), keyWith({ tenant, scopes: allBut("tasks"), roles: ["finance"] })],
  };
  const refused: (Walker | Promise<Walker>)[] = [
    personWith({ tenant }, []),
    personWith({ sub: asker.sub, roles: ["finance", ...rolesFor(EVERY_SCOPE)] }, []),
    browserOf(randomUUID()),
    ...ofThisKind[text](),
  ];
  const ways = probesOf(waysToDecide);
  await walk(refused, ways, async ({ who, credential }, { name, send }) => {
    expect.soft([403, 404], `${name} as ${who}`).toContain((await send(credential, pending)).status);
  });
  expect(await client.approval(pending.approval)).toMatchObject({ state: "pending" });

  const roles = ["finance", ...rolesFor(["tasks", "approve"])];
  const decider = text === "confirm" ? asker : await fleet.addPerson({ tenant, roles });
  await Promise.all(
    ways.map(async ({ name, send }) => {
      const asked = await ask();
      await send(decider.token, asked);
      expect
        .soft(await client.approval(asked.approval), name)
        .toMatchObject({ state: "approved", decidedBy: decider.sub });
    }),
  );
});

test("rights over the deployment show nothing of a conversation", async () => {
  await walk([keyWith({ tenant: "owner", scopes: ["deployment"] })], guarded(), async (walker, probe) => {
    if (!opens(probe, walker)) return;
    const reply = await probe.send(walker.credential, things);
    expect.soft(contentOf(reply), probe.name).not.toMatch(new RegExp(`${SAID}|${KEPT}`));
  });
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

// Without these two, a misspelt path in the table would pass the tests above.

const isReached = ({ status, text }: Reply): boolean => status < 300 || status === 409 || /already ended/.test(text);

test("the same requests reach what they name when the user makes them, and show nothing of the agent's work", async () => {
  // A user is shown no delegated task.
  const own = { ...usersThings, child: usersThings.ended };
  for (const { name, may, send } of guarded()) {
    if (!may.includes("user")) continue;
    const reply = await send(user.token, own);
    expect.soft(isReached(reply), `${name}: ${reply.status} ${reply.text}`).toBe(true);
    expect.soft(reply.text, name).not.toContain("private");
  }
});

test("the same requests reach what they name when the owner makes them", async () => {
  for (const { name, may, send } of guarded()) {
    if (may === queueBoard.may) continue;
    const reply = await send(owner.key, things);
    expect.soft(isReached(reply), `${name}: ${reply.status} ${reply.text}`).toBe(true);
  }
});
