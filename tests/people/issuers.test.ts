import { SignJWT } from "jose";
import pg from "pg";
import { pino } from "pino";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { createKeyring } from "../../shared/keys/index.ts";
import { isSameIssuer } from "../../shared/keys/issuer.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { AUDIENCE, inSeconds, newSigningKey, startIssuer, type Claims } from "../support/issuer.ts";

async function setUp(env: Record<string, string> = {}, path = "") {
  const issuer = await startIssuer({ path });
  onTestFinished(() => issuer.stop());
  const logged: string[] = [];
  const log = pino({}, { write: (line) => logged.push(line) });
  // A person's token is never looked up, so this pool never connects.
  const keyring = createKeyring(new pg.Pool({ host: "127.0.0.1", port: 9 }), issuer.settings(env), log);
  const identify = (token: string) => keyring.identify(token);
  return { issuer, logged, identify, callerOf: async (claims?: Claims) => identify(await issuer.token(claims)) };
}

const refused = (words: string) => ({ code: "unauthorized", message: expect.stringContaining(words) });
const roles = ["taskfleet:tasks", "finance"];

describe("what real issuers send", () => {
  test.each<[string, string, string, Claims]>([
    ["Keycloak", "/realms/acme", "realm_access.roles", { realm_access: { roles }, aud: ["account", AUDIENCE] }],
    ["a Keycloak client", "", "resource_access.fleet.acme.roles", { resource_access: { "fleet.acme": { roles } } }],
    ["Auth0", "/", "https://acme.example/roles", { "https://acme.example/roles": roles }],
    ["Auth0, nested", "/", "https://acme.example/app.roles", { "https://acme.example/app": { roles } }],
    ["Entra", "/0b1c/v2.0", "", { roles, nbf: inSeconds(60), iat: inSeconds(60) }],
    ["Okta", "/oauth2/default", "groups", { groups: roles }],
    [
      "Zitadel",
      "",
      "urn:zitadel:iam:org:project:roles",
      {
        "urn:zitadel:iam:org:project:roles": {
          "taskfleet:tasks": { 1: "acme.example" },
          finance: { 1: "acme.example" },
        },
      },
    ],
    ["OAuth scopes", "", "scope", { scope: " taskfleet:tasks  finance" }],
    ["an untidy list", "", "", { roles: [null, "taskfleet:tasks", 7, "", "finance", "finance"] }],
  ])("%s", async (_name, path, claim, claims) => {
    const { callerOf } = await setUp({ TASKFLEET_OIDC_ROLES_CLAIM: claim }, path);
    expect(await callerOf(claims)).toMatchObject({ tenant: "default", name: "ada", rights: ["tasks"], roles });
  });

  test("Google names itself in two ways, and nobody else may", () => {
    expect(isSameIssuer("https://accounts.google.com", "accounts.google.com")).toBe(true);
    expect(isSameIssuer("https://login.example.com", "login.example.com")).toBe(false);
    expect(isSameIssuer("https://login.example.com", "https://login.example.com/other")).toBe(false);
  });

  test("every kind of public key works, and so do keys with no id", async () => {
    const { issuer, identify } = await setUp();
    issuer.state.keys = await Promise.all(
      ["RS256", "PS256", "EdDSA", "ES256", "ES256"].map((alg) => newSigningKey(alg)),
    );
    for (const key of issuer.state.keys) {
      for (const kid of [key.kid, undefined as never]) {
        expect(await identify(await issuer.token({}, { ...key, kid }))).toMatchObject({ name: "ada" });
      }
    }
  });

  test("a person with no scope is a user, whose metadata holds only what can be trusted", async () => {
    const { callerOf } = await setUp();
    const careless = {
      email: "boss@example.com",
      zoneinfo: "Mars/Base",
      name: "A\u0000",
      customerId: 1,
      userId: "bob",
    };
    const user = await callerOf({ ...careless, roles: ["admin", "taskfleet:user", "taskfleet:queues"] });
    expect([user?.rights, user?.person?.metadata]).toEqual([["user"], { userId: "ada" }]);
    const full = await callerOf({
      email: "ada@example.com",
      email_verified: "true",
      zoneinfo: "Asia/Tokyo",
      name: "艾达",
    });
    expect(full?.person?.metadata).toEqual({
      userId: "ada",
      email: "ada@example.com",
      timezone: "Asia/Tokyo",
      name: "艾达",
    });
  });

  test.each<[Claims, string]>([
    [{ exp: undefined }, '"exp"'],
    [{ exp: "tomorrow" }, '"exp"'],
    [{ exp: inSeconds(-1) }, "has expired"],
    [{ nbf: inSeconds(3_600) }, "not valid yet"],
    [{ sub: undefined }, '"sub"'],
    [{ sub: "" }, '"sub"'],
    [{ sub: "a\nb" }, '"sub"'],
    [{ aud: undefined }, "audience"],
    [{ aud: [`${AUDIENCE}-2`] }, "audience"],
    [{ iss: undefined }, "issuer"],
    [{ events: {} }, "signs nobody in"],
  ])("%j is refused", async (claims, words) => {
    await expect((await setUp()).callerOf(claims)).rejects.toMatchObject(refused(words));
  });

  test("a token that no public key signed is refused without a word to the issuer", async () => {
    const { issuer, identify } = await setUp();
    const { kid, jwk } = issuer.state.keys[0]!;
    const shared = await new SignJWT({ iss: issuer.url, aud: AUDIENCE, sub: "ada", exp: inSeconds(60) })
      .setProtectedHeader({ alg: "HS256", kid })
      .sign(Buffer.from(JSON.stringify(jwk)));
    for (const token of [shared, await issuer.unsigned()]) {
      await expect(identify(token)).rejects.toMatchObject(refused("public keys"));
    }
    await expect(identify("a.b.c")).rejects.toMatchObject(refused("not a JWT"));
    expect(issuer.state.requests).toBe(0);
  });

  test("with a tenant claim, a token must name one tenant, and only the default one has rights over all", async () => {
    const { callerOf } = await setUp({ TASKFLEET_OIDC_TENANT_CLAIM: "org.id" });
    for (const id of ["42", 42, ["42"], { 42: {} }]) expect((await callerOf({ org: { id } }))?.tenant).toBe("42");
    for (const id of [undefined, null, "", " ", true, 1.5, [], ["a", "b"], {}, "a\u0000", "a".repeat(300)]) {
      await expect(callerOf({ org: { id } }), JSON.stringify(id)).rejects.toMatchObject(refused('"org.id"'));
    }
    const roles = ["taskfleet:admin", "taskfleet:deployment"];
    expect((await callerOf({ org: { id: "acme" }, roles }))?.rights).toEqual(["admin"]);
    expect((await callerOf({ org: { id: "default" }, roles }))?.rights).toEqual(["admin", "deployment"]);
  });
});

describe("the issuer's keys", () => {
  let skippedMs = 0;
  const now = performance.now.bind(performance);
  function skip(seconds: number) {
    skippedMs += seconds * 1_000;
    vi.spyOn(performance, "now").mockImplementation(() => now() + skippedMs);
  }
  afterEach(() => {
    vi.restoreAllMocks();
    skippedMs = 0;
  });

  test("made-up ones cause few reads, and a new one works straight after them", async () => {
    const { issuer, identify, callerOf } = await setUp();
    await callerOf();
    const before = issuer.state.requests;
    const key = await newSigningKey();
    const tokens = await Promise.all(Array.from({ length: 200 }, (_, n) => issuer.token({}, { ...key, kid: `${n}` })));
    const codes = await Promise.all(tokens.map((token) => identify(token).catch(({ code }) => code)));
    expect(new Set(codes)).toEqual(new Set(["unauthorized"]));
    expect(issuer.state.requests - before).toBeLessThanOrEqual(2);

    issuer.state.keys.unshift(key);
    expect(await callerOf()).toMatchObject({ name: "ada" });
  });

  test("a withdrawn one stops working within a minute", async () => {
    const { issuer, identify } = await setUp();
    const token = await issuer.token();
    await identify(token);
    issuer.state.keys = [await newSigningKey()];
    skip(60);
    await expect(identify(token)).rejects.toMatchObject(refused("not signed with a key of the issuer"));
  });

  test.each(["with 500", "with a page", "never"] as const)(
    "known ones outlast an issuer that answers %s",
    async (how) => {
      const { issuer, identify, callerOf, logged } = await setUp();
      const token = await issuer.token();
      await identify(token);
      issuer.state.answers = how;
      issuer.state.keys.unshift(await newSigningKey());
      skip(86_400);
      const [known, unknown] = await Promise.allSettled([identify(token), callerOf()]);
      expect([known, unknown]).toMatchObject([{ value: { name: "ada" } }, { reason: { code: "unavailable" } }]);
      expect(logged.join()).toContain("could not be read");
      expect(logged.join()).not.toContain(token.split(".")[2]);

      issuer.state.answers = "well";
      skip(1);
      expect(await callerOf()).toMatchObject({ name: "ada" });
    },
  );

  test.each([
    [{ issuer: "http://127.0.0.1:9/other" }, "calls itself http://127.0.0.1:9/other"],
    [{ jwks_uri: "file:///keys.json" }, "jwks_uri: Must be an https URL"],
  ])("none is trusted from a discovery document with %j", async (discovery, words) => {
    const { issuer, callerOf, logged } = await setUp();
    issuer.state.discovery = discovery;
    await expect(callerOf()).rejects.toMatchObject({ code: "unavailable" });
    expect(logged.join()).toContain(words);
  });
});

describe("the settings", () => {
  const whole = {
    TASKFLEET_AUTH: "keys",
    TASKFLEET_OIDC_ISSUER: "https://login.example.com",
    TASKFLEET_OIDC_AUDIENCE: "a",
  };

  test.each([
    [{ TASKFLEET_AUTH: "" }, "Set TASKFLEET_AUTH=keys"],
    [{ TASKFLEET_OIDC_AUDIENCE: "" }, "TASKFLEET_OIDC_AUDIENCE is not"],
    [{ TASKFLEET_OIDC_ISSUER: "" }, "TASKFLEET_OIDC_AUDIENCE is set, but TASKFLEET_OIDC_ISSUER is not"],
    [{ TASKFLEET_OIDC_ISSUER: "http://login.example.com" }, "Only loopback may use http://"],
    [{ TASKFLEET_OIDC_ISSUER: "login.example.com" }, "an https:// URL"],
  ])("%j stops the start", (change, words) => {
    expect(() => readSettings({ ...whole, ...change })).toThrow(words);
  });

  test("an issuer is taken as people paste it", () => {
    const issuerOf = (url: string) => readSettings({ ...whole, TASKFLEET_OIDC_ISSUER: url }).oidc?.issuer;
    expect(issuerOf("https://login.example.com/a/.well-known/openid-configuration")).toBe(
      "https://login.example.com/a",
    );
    expect(issuerOf('"http://[::1]:8080/"')).toBe("http://[::1]:8080");
  });
});
