import { randomUUID } from "node:crypto";
import { SignJWT } from "jose";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { rpc, says, V1 } from "../gateway/a2a-rig.ts";
import { collect, http, openEvents } from "../gateway/rig.ts";
import { bearer, startKeyedFleet, type KeyedFleet } from "../security/keyed-fleet.ts";
import { callGrpc, grpcClient } from "../security/probes.ts";
import { inSeconds, newSigningKey, startIssuer } from "../support/issuer.ts";

let fleet: KeyedFleet;
beforeAll(async () => {
  fleet = await startKeyedFleet();
});
afterAll(() => fleet.stop());

const TASKS = ["taskfleet:tasks"];
const EVERY_ROLE = ["tasks", "approve", "admin", "tools", "deployment"].map((scope) => `taskfleet:${scope}`);
const statusOf = async (url: string, token: string, body?: object) => {
  const init = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers: { ...V1, ...bearer(token) } };
  const response = await fetch(url, init);
  await response.arrayBuffer();
  return response.status;
};
const limited = (limits: Partial<Settings["tenantLimits"]>) =>
  fleet.addGateway({ tenantLimits: { ...fleet.settings.tenantLimits, ...limits } });

describe("a person's token", () => {
  test("gets in on every binding, and a bad one on none", async () => {
    const claims = { tenant: "default", roles: EVERY_ROLE };
    const grpc = await grpcClient(fleet.url);
    const statuses = async (token: string) => {
      const rpcBody = { jsonrpc: "2.0", id: 1, method: "SendMessage", params: says("hello") };
      const all = await Promise.all([
        statusOf(`${fleet.url}/api/tasks`, token, { text: "hello" }),
        statusOf(`${fleet.url}/a2a/city`, token, rpcBody),
        statusOf(`${fleet.url}/a2a/city/message:send`, token, says("hello")),
        callGrpc(grpc, "SendMessage", says("hello"), token).then(({ status }) => status),
        statusOf(`${fleet.url}/query`, token, { query: "hello" }),
        statusOf(`${fleet.url}/api/queues/sign-in`, token, {}),
        statusOf(new URL("/tools/list", fleet.toolsUrl).href, token),
        ...[fleet.url, fleet.toolsUrl, fleet.workerUrl].map((url) => statusOf(new URL("/metrics", url).href, token)),
      ]);
      return all.map((status) => (status === 202 ? 200 : status));
    };
    expect(await statuses(await fleet.issuer.token(claims))).toEqual(Array(10).fill(200));
    for (const kind of ["expired", "unsigned", "wrongAudience", "wrongIssuer", "forged"] as const) {
      expect(await statuses(await fleet.issuer[kind](claims)), kind).toEqual(Array(10).fill(401));
    }
    grpc.close();
  });

  test("is shown by /api/me, and shares its tenant with keys", async () => {
    const exp = inSeconds(600);
    const profile = { name: "Ada King", email: "ada@example.com", email_verified: true };
    const { client, tenant, sub } = await fleet.addPerson({ ...profile, exp, roles: [...TASKS, "finance"] });
    expect((await client.me()).caller).toEqual({
      name: sub,
      tenant,
      scopes: ["tasks"],
      roles: [...TASKS, "finance"],
      person: { id: sub, name: "Ada King", metadata: { userId: sub, name: "Ada King", email: "ada@example.com" } },
      expiresAt: new Date(exp * 1_000).toISOString(),
      agents: null,
      contextId: null,
    });
    const { id } = await client.submit("hello");
    expect(await (await fleet.addKey({ tenant })).client.get(id)).toMatchObject({ id });
    await expect((await fleet.addPerson({ roles: TASKS })).client.get(id)).rejects.toMatchObject({ status: 404 });
    await expect(client.metrics()).rejects.toThrow("the role taskfleet:admin");
  });

  test("is not read from a URL or a cookie, and a refusal does not repeat it", async () => {
    const { client, token } = await fleet.addPerson({ tenant: "default", roles: EVERY_ROLE });
    const { id } = await client.submit("hello");
    for (const name of ["token", "access_token"]) {
      expect((await http(`${fleet.url}/api/tasks/${id}/events?${name}=${token}`)).status).toBe(401);
    }
    expect((await http(`${fleet.url}/queues`, undefined, { cookie: `taskfleet_queues=${token}` })).status).toBe(401);

    const shared = await new SignJWT({}).setProtectedHeader({ alg: "HS256" }).sign(new Uint8Array(32));
    const { body, headers } = await http(`${fleet.url}/api/me`, undefined, bearer(shared));
    expect(headers.get("www-authenticate")).toBe('Bearer error="invalid_token"');
    expect(JSON.stringify(body)).not.toContain(shared.split(".")[2]);
  });

  test("gets 503 on every binding while it cannot be checked, and keys go on working", async () => {
    const grpc = await grpcClient(fleet.url);
    const token = await fleet.issuer.token({ tenant: "default", roles: EVERY_ROLE }, await newSigningKey());
    fleet.issuer.state.answers = "with 500";
    try {
      const late = await fleet.addGateway();
      const urls = [`${late}/api/tasks`, `${fleet.url}/a2a/city/tasks`, new URL("/tools/list", fleet.toolsUrl).href];
      const overGrpc = callGrpc(grpc, "SendMessage", says("hello"), token);
      const statuses = [...urls, new URL("/metrics", fleet.workerUrl).href].map((url) => statusOf(url, token));
      expect(await Promise.all(statuses)).toEqual([503, 503, 503, 503]);
      expect((await overGrpc).text).toContain("is unavailable");
      expect(await statusOf(`${late}/api/tasks`, (await fleet.addKey()).key)).toBe(200);
    } finally {
      fleet.issuer.state.answers = "well";
      grpc.close();
    }
  });
});

describe("the end of a token", () => {
  test.concurrent("ends its streams and blocking sends, and those of the tokens that it made", async ({ expect }) => {
    const exp = inSeconds(8);
    const { client, headers, sub } = await fleet.addPerson({ tenant: "default", roles: EVERY_ROLE, exp });
    const made = await client.createToken({ agent: "idle", ttlSeconds: 86_400 });
    expect(made.expiresAt).toBe(new Date(exp * 1_000).toISOString());
    const browser = createClient({ url: fleet.url, apiKey: made.token });
    expect((await browser.me()).caller).toMatchObject({ name: sub, scopes: [], roles: [], person: null });
    const signedIn = await http(`${fleet.url}/api/queues/sign-in`, {}, headers);
    const cookie = signedIn.headers.get("set-cookie")!;
    expect(cookie).toMatch(/Max-Age=[1-8];/);
    const board = async () =>
      (await fetch(`${fleet.url}/queues`, { headers: { cookie: cookie.split(";")[0]! } })).status;
    expect(await board()).toBe(200);

    const { id } = await browser.submit("never runs");
    const events = `${fleet.url}/api/tasks/${id}/events`;
    const [blocking, overA2a] = await Promise.all([
      http(`${fleet.url}/api/tasks`, { agent: "idle", text: "never runs", wait: true }, headers),
      rpc(`${fleet.url}/a2a/idle`, "SendMessage", says("never runs"), { ...V1, ...headers }),
      openEvents(events, { headers }).then(({ ended }) => ended),
      openEvents(`${events}?token=${made.token}`).then(({ ended }) => ended),
    ]);
    expect(blocking).toMatchObject({ status: 202, body: { state: "submitted" } });
    expect(overA2a.result.task.status.state).toBe("TASK_STATE_SUBMITTED");
    await expect.poll(board).toBe(401);
    await expect(browser.get(id)).rejects.toMatchObject({ status: 401 });
  });

  test.concurrent("does not end a stream of our client, if that can fetch another", async ({ expect }) => {
    const { client, tenant, sub } = await fleet.addPerson({ roles: TASKS });
    const { id } = await client.submit({ text: "ask", wait: true });
    const tokens = [await fleet.issuer.token({ tenant, sub, roles: TASKS, exp: inSeconds(3) })];
    // Like a cache whose clock is slow, it gives up a token only when told that it was refused.
    async function apiKey(refused?: string) {
      if (refused) tokens.push(await fleet.issuer.token({ tenant, sub, roles: TASKS }));
      return tokens.at(-1)!;
    }
    const following = collect(createClient({ url: fleet.url, apiKey }).stream(id));
    await expect.poll(() => tokens.length, { timeout: 20_000 }).toBe(2);
    await client.answer(id, "Yes");
    expect(await following).toEqual(await collect(client.stream(id)));
  });

  test.concurrent("comes early if the issuer withdraws its key", async ({ expect }) => {
    const issuer = await startIssuer();
    const url = await fleet.addGateway(issuer.settings());
    const headers = bearer(await issuer.token({ roles: TASKS }));
    const { body } = await http(`${url}/api/tasks`, { agent: "idle", text: "never runs" }, headers);
    const stream = await openEvents(`${url}/api/tasks/${body.id}/events`, { headers });
    issuer.state.keys = [await newSigningKey()];
    expect(await statusOf(`${url}/api/me`, await issuer.token())).toBe(200);
    await stream.ended;
    expect((await http(`${url}/api/me`, undefined, headers)).status).toBe(401);
    issuer.stop();
  });

  test("our client gives up on a function whose tokens are all refused, or that hangs", async () => {
    let asked = 0;
    const apiKey = () => fleet.issuer.expired({ jti: ++asked });
    await expect(createClient({ url: fleet.url, apiKey }).me()).rejects.toThrow("The token has expired");
    expect(asked).toBe(2);
    const stuck = createClient({ url: fleet.url, apiKey: () => new Promise<string>(() => {}) });
    await expect(stuck.get(randomUUID(), { signal: AbortSignal.timeout(1) })).rejects.toThrow(/timeout/);
  });
});

test("a token that a person made stops working on a gateway that takes no people", async () => {
  const { token } = await (await fleet.addPerson({ roles: TASKS })).client.createToken();
  expect(await statusOf(`${fleet.url}/api/me`, token)).toBe(200);
  expect(await statusOf(`${await fleet.addGateway({ oidc: undefined })}/api/me`, token)).toBe(401);
});

describe("one person leaves half of a tenant's", () => {
  test("requests to the others, whatever tokens they use", async () => {
    const url = await limited({ requestsPerMinute: 6 });
    const { token, tenant, sub, client } = await fleet.addPerson({ roles: TASKS });
    const { token: made, contextId } = await client.createToken();
    const again = await fleet.addPerson({ tenant, sub, roles: TASKS });
    const other = await fleet.addPerson({ tenant, roles: TASKS });
    const statuses: number[] = [];
    for (const each of [token, again.token, made, made, token, token, token, other.token]) {
      statuses.push(await statusOf(`${url}/api/contexts/${contextId}/messages`, each));
    }
    expect(statuses).toEqual([200, 200, 200, 429, 429, 429, 429, 200]);
  });

  test("streams to the others", async () => {
    const url = await limited({ openStreams: 2 });
    const { client, tenant, headers } = await fleet.addPerson({ roles: TASKS });
    const events = `${url}/api/tasks/${(await client.submit({ agent: "idle", text: "never runs" })).id}/events`;
    const first = await openEvents(events, { headers });
    expect((await http(events, undefined, headers)).body.error.code).toBe("too_many_streams");
    const second = await openEvents(events, { headers: (await fleet.addPerson({ tenant, roles: TASKS })).headers });
    await Promise.all([first.drop(), second.drop()]);
  });
});

test("the console is told where to sign in, and may call only the endpoints that it needs", async () => {
  expect(await fleet.client.signInProvider()).toBeNull();
  const issuer = await startIssuer({ path: "/" });
  issuer.state.discovery = {
    token_endpoint: "http://127.0.0.1:9/a;b/token?p=1",
    revocation_endpoint: "ftp://127.0.0.1",
  };
  issuer.state.answers = "with 500";
  const url = await fleet.addGateway(
    issuer.settings({ TASKFLEET_OIDC_CLIENT_ID: "console", TASKFLEET_OIDC_SCOPES: "email" }),
  );
  const client = createClient({ url });
  await expect(client.signInProvider()).rejects.toMatchObject({ status: 503 });
  expect((await fetch(url)).status).toBe(200);

  issuer.state.answers = "well";
  const provider = {
    clientId: "console",
    scope: "openid email",
    audiences: ["taskfleet"],
    server: { issuer: issuer.url },
  };
  expect(await client.signInProvider()).toMatchObject(provider);
  const policy = (await fetch(url)).headers.get("content-security-policy");
  expect(policy).toMatch(/; connect-src 'self' http:\/\/127.0.0.1:9\/a%3Bb\/token$/);
  issuer.stop();
});
