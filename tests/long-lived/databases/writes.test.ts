import { randomUUID } from "node:crypto";
import { afterAll, afterEach, describe, expect, it } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../../apps/launcher/config/flatten-config.ts";
import { startRoles } from "../../../apps/launcher/roles.ts";
import { defineAgent, defineDatabase, defineTool, ToolError, type ToolContext } from "../../../sdk/index.ts";
import { createLog } from "../../../shared/log.ts";
import { startTestFleet } from "../../support/fleet.ts";
import { ended, gate, note, notesConfig, notesOf, pendingApprovals } from "../../support/notes.ts";
import { behindProxy, closeGate, createCompany, endsWrite, GATE_ANNOUNCEMENTS, onlyOnce } from "./company.ts";

type Code = (context: ToolContext, text: string) => unknown;

const company = await createCompany();
const { proxy, fees } = company;
const billing = defineDatabase({ name: "billing", url: company.url });
const scripts = new Map<string, Code>();
const scripted = (name: string, options: object) =>
  defineTool({
    name,
    description: name,
    kind: "write",
    database: billing,
    input: z.object({ script: z.string(), text: z.string().default("fee") }),
    output: z.object({ value: z.string().default("ok") }),
    run: async ({ script, text }, context) => ({ value: (await scripts.get(script)!(context, text)) as string }),
    ...options,
  });
const tools = [
  scripted("write", {}),
  scripted("guarded", { approval: true }),
  scripted("read", { kind: "read" }),
  scripted("external", { kind: "external" }),
];
const caller = defineAgent({
  name: "caller",
  description: "Calls the tool that its data names",
  tools: [...tools, note],
  attempts: 1,
  async run(ctx) {
    if (ctx.data === "note") return String((await ctx.call(note, { text: "own" })).id);
    const result = ctx.call(
      tools.find(({ name }) => name === ctx.data)!,
      { script: ctx.text },
    );
    const text = await result.then(
      ({ value }) => value,
      (error) => `${error.code}: ${error.message}`,
    );
    await scripts.get(`after ${ctx.text}`)?.(undefined!, text);
    return text;
  },
});
const hasty = defineAgent({ ...caller, name: "hasty", deadlineMs: 1_500 });
const config = { agents: [caller, hasty], include: [notesConfig] };
const settings = { leaseMs: 3_000 };
const fleet = await startTestFleet(config, { settings });
const { client } = fleet;
await fleet.query(GATE_ANNOUNCEMENTS);
afterAll(() => fleet.stop().finally(() => proxy.close()));
afterEach(() => {
  Object.assign(proxy, { cutAt: undefined, swallowing: false });
  proxy.refuse(false);
});

function script(code: Code): string {
  const name = randomUUID();
  scripts.set(name, code);
  return name;
}
const call = (tool: string, code: Code, wait = true) => client.submit({ text: script(code), data: tool, wait });
const addFee = async ({ db, taskId }: ToolContext, text = "fee") =>
  (
    await db.query<{ id: string }>("insert into fees (task_id, text) values ($1, $2) returning id::text", [
      taskId,
      text,
    ])
  ).rows[0]!.id;
const ledger = ({ id }: { id: string }) =>
  fleet.query("select outcome->>'status' as status from taskfleet.effects where root_id = $1", [id]);
const receiptsWith = async (text: string) =>
  (await company.query("select from taskfleet_ledger.receipts where strpos(outcome::text, $1) > 0", [text])).length;
const errorOf = async ({ id }: { id: string }) => (await client.get(id)).error;

async function direct(name: string, given: object, key?: string, toolsUrl = fleet.toolsUrl) {
  const request = { method: "POST", body: JSON.stringify({ name, arguments: given }) };
  const response = await fetch(new URL("/tools/call", toolsUrl), {
    ...request,
    headers: key ? { "Idempotency-Key": key } : {},
  });
  return { status: response.status, body: await response.text() };
}

describe("a tool with a database", () => {
  it("writes there, and the ledger has its outcome", async () => {
    const task = await call("write", addFee);
    expect(await company.query("select id::text from fees where task_id = $1", [task.id])).toEqual([{ id: task.text }]);
    expect(await ledger(task)).toEqual([{ status: "ok" }]);
  });

  it("cannot write as a read, except through cacheDb, which is the same database", async () => {
    expect((await call("read", addFee)).text).toMatch(/"read" cannot write/);
    const cached = await call("read", (context) => addFee({ ...context, db: context.cacheDb }));
    expect(await fees(cached)).toEqual(["fee"]);
  });

  it("gets that database's loginUrl, and the fleet's knowledge", async () => {
    expect((await call("read", ({ loginUrl }) => new URL(loginUrl("a", "b")).pathname)).text).toBe(`/${company.name}`);
    const add: Code = ({ knowledge }) => knowledge.add({ source: "terms", text: "Dunning is free" }).then(() => "ok");
    expect((await call("write", add)).text).toMatch(/only if it is "external"/);
    expect((await call("external", add)).text).toBe("ok");
    const search: Code = async ({ knowledge }) => (await knowledge.search("dunning")).passages[0]?.source;
    expect((await call("write", search)).text).toBe("terms");
  });

  it("leaves nothing on the session for the next call", async () => {
    const set = "select set_config('app.user', 'ann', false), pg_backend_pid()::text as pid";
    const { text: pid } = await call("write", async ({ db }) => (await db.query(set)).rows[0]!.pid);
    const read = "select pg_backend_pid() || ':' || current_setting('app.user', true) as seen";
    expect((await call("write", async ({ db }) => (await db.query(read)).rows[0]!.seen)).text).toBe(`${pid}:`);
  });
});

describe("a write there", () => {
  const deferred = `create table late (id int unique deferrable initially deferred); insert into late values (1), (1)`;
  it.each<[string, Code, RegExp]>([
    ["throws", () => Promise.reject(new ToolError("no invoice", { code: "gone" })), /^gone: no invoice/],
    ["breaks its output schema", () => 5, /^invalid_output/],
    ["swallows a failed statement", ({ db }) => db.query("select 1/0").then(String, String), /changed nothing/],
    ["breaks a deferred constraint", ({ db }) => db.query(deferred).then(String), /changed nothing: duplicate key/],
    ["commits", ({ db }) => db.query("commit").then(String), /may not end the transaction/],
    ["commits, and swallows the error", ({ db }) => db.query("commit").then(String, String), /may not end the trans/],
    ["rolls back", ({ db }) => db.query("rollback").then(String), /may not end the transaction/],
    ["begins anew", ({ db }) => db.query("rollback; begin").then(String), /may not end the transaction/],
  ])("changes nothing in either database if it %s", async (_name, then, expected) => {
    const count = () => company.query("select count(*) from taskfleet_ledger.receipts");
    const before = await count();
    const task = await call("write", async (context) => (await addFee(context), then(context, "")));
    expect(task.text).toMatch(expected);
    expect([await fees(task), await ledger(task), await count()]).toEqual([[], [], before]);
  });

  it("does not commit before the ledger knows of it, nor once its lease has been taken", async () => {
    const held = await closeGate(fleet.settings.databaseUrl);
    let runs = 0;
    const task = await call("write", (context) => addFee(context, `run ${++runs}`), false);
    await expect.poll(held.waiting).toBe(1);
    expect(await fees(task)).toEqual([]);
    await fleet.query("update taskfleet.leases set number = number + 100, expires_at = now() where task_id = $1", [
      task.id,
    ]);
    await held.open();
    expect((await ended(client, task.id)).state).toBe("completed");
    expect(await fees(task)).toEqual(["run 2"]);
  });

  it("is made again if its connection breaks after the ledger has heard of it", async () => {
    const held = await closeGate(fleet.settings.databaseUrl);
    let runs = 0;
    const task = await call("write", (context) => addFee(context, `run ${++runs}`), false);
    await expect.poll(held.waiting).toBe(1);
    await company.query(`select pg_terminate_backend(pid, 10000) from pg_stat_activity
      where datname = current_database() and backend_xid is not null`);
    await held.open();
    expect((await ended(client, task.id)).state).toBe("completed");
    expect([await fees(task), await ledger(task)]).toEqual([["run 2"], [{ status: "ok" }]]);
  });

  it("does not commit after a cancel", async () => {
    const held = await closeGate(fleet.settings.databaseUrl);
    const task = await call("write", addFee, false);
    await expect.poll(held.waiting).toBe(1);
    await client.cancel(task.id);
    await held.open();
    const open = "select from pg_stat_activity where datname = current_database() and backend_xid is not null";
    await expect.poll(() => company.query(open)).toEqual([]);
    expect([await fees(task), await ledger(task)]).toEqual([[], []]);
  });

  it("runs with the arguments that a person edited, and is not repeated by a retry", async () => {
    const text = script(addFee);
    let runs = 0;
    scripts.set(`after ${text}`, () => ++runs === 1 && Promise.reject(new Error("later failure")));
    const task = await client.submit({ text, data: "guarded", wait: true });
    const [approval] = await pendingApprovals(client, task.id);
    await client.approve(approval!.id, { arguments: { script: text, text: "half" } });
    expect((await ended(client, task.id)).state).toBe("failed");
    const retry = await client.retry(task.id);
    expect((await ended(client, retry.id)).state).toBe("completed");
    expect([await fees(task), await fees(retry)]).toEqual([["half"], []]);
  });

  it("runs once for direct calls that come together under one key", async () => {
    const hold = gate();
    let runs = 0;
    const given = { script: script(async (context) => (runs++, await hold.pass(), addFee(context))) };
    const calls = Promise.all([1, 2, 3].map(() => direct("write", given, "together")));
    const waiting = `select from pg_stat_activity where datname = current_database() and wait_event = 'advisory'`;
    await expect.poll(() => company.query(waiting)).toHaveLength(2);
    hold.open();
    const [first, ...rest] = await calls;
    expect([first!.status, rest, runs]).toEqual([200, [first, first], 1]);
    expect((await direct("write", { ...given, text: "other" }, "together")).body).toMatch(/idempotency_conflict/);
  });
});

describe("a lost reply to a commit", () => {
  it("is made good by the receipt, even for a direct call with no key", async () => {
    let runs = 0;
    const cut = (proxy.cutAt = onlyOnce(endsWrite));
    const reply = await direct("write", { script: script(async (context) => (runs++, await addFee(context), "paid")) });
    expect([cut.happened, reply.status, runs]).toEqual([true, 200, 1]);
    expect(reply.body).toContain("paid");
  });

  async function inDoubt() {
    const cut = (proxy.cutAt = onlyOnce(endsWrite, () => proxy.refuse(true)));
    const task = await call("write", addFee, false);
    await expect.poll(() => cut.happened).toBe(true);
    await expect.poll(() => errorOf(task)).toMatchObject({ code: "tool_database_unavailable" });
    expect([await fees(task), await ledger(task)]).toEqual([["fee"], [{ status: null }]]);
    return task;
  }

  it("and an outage after it are waited out", async () => {
    const task = await inDoubt();
    proxy.refuse(false);
    expect((await ended(client, task.id)).text).toMatch(/^\d+$/);
    expect([await fees(task), await ledger(task)]).toEqual([["fee"], [{ status: "ok" }]]);
  });

  it("is settled with nobody asked if the task is canceled meanwhile", async () => {
    const task = await inDoubt();
    await client.cancel(task.id);
    proxy.refuse(false);
    await expect.poll(() => ledger(task)).toEqual([{ status: "ok" }]);
    expect((await client.approvals({ taskId: task.id })).items).toEqual([]);
  });

  it.each([
    ["announcement", "INSERT 0 1", 503],
    ["outcome", "UPDATE 1", 200],
  ])("in the fleet's database, of the %s, repeats nothing", async (text, tag, firstStatus) => {
    const own = await behindProxy(fleet.settings.databaseUrl);
    const roles = await startRoles({
      settings: { ...fleet.settings, redisUrl: fleet.services.redisUrl, databaseUrl: own.url },
      config: flattenConfig(config),
      log: createLog("silent"),
      roles: { tools: true },
    });
    try {
      const cut = (own.proxy.cutAt = onlyOnce((chunk) => chunk.includes(tag)));
      const send = () => direct("write", given, text, roles.toolsUrl);
      const given = { script: script(addFee), text };
      const first = await send();
      expect([cut.happened, first.status, (await send()).status]).toEqual([true, firstStatus, 200]);
      expect(first.body).not.toContain("billing");
      expect(await company.query("select from fees where text = $1", [text])).toHaveLength(1);
    } finally {
      await roles.stop().finally(() => own.proxy.close());
    }
  });
});

describe("an outage of that database", () => {
  it("includes its being read-only, as after a failover", async () => {
    const setReadOnly = (value: string) =>
      company.query(
        `begin read write; alter database ${company.name} set default_transaction_read_only = ${value}; commit`,
      );
    const reconnect = () => (proxy.refuse(true), proxy.refuse(false));
    await setReadOnly("on").then(reconnect);
    const task = await call("write", addFee, false);
    await expect.poll(async () => (await errorOf(task))?.message).toMatch(/"billing" is unavailable: It is read-only/);
    await setReadOnly("off").then(reconnect);
    await ended(client, task.id);
    expect(await fees(task)).toEqual(["fee"]);
  });

  it("is named, spares other tools and the attempts, and ends only at the deadline", async () => {
    proxy.refuse(true);
    const waiting = [
      await call("write", addFee, false),
      await call("read", ({ db }) => db.query("select").then(String), false),
    ];
    const late = await client.submit({ agent: "hasty", text: script(addFee), data: "write", wait: true });
    expect(late.error).toMatchObject({ code: "deadline_exceeded", message: expect.stringContaining('"billing"') });
    for (const task of waiting)
      await expect.poll(() => errorOf(task)).toMatchObject({ code: "tool_database_unavailable" });
    expect(await notesOf(fleet, (await client.submit({ text: "", data: "note", wait: true })).id)).toEqual(["own"]);
    expect((await fetch(new URL("/ready", fleet.toolsUrl))).status).toBe(200);

    proxy.refuse(false);
    for (const task of waiting) expect((await ended(client, task.id)).state).toBe("completed");
    expect([await fees(waiting[0]!), await fees(late)]).toEqual([["fee"], []]);
  });

  it("keeps no call waiting on a server that is known not to answer", async () => {
    const given = { script: script(addFee) };
    proxy.refuse(true);
    await expect.poll(async () => (await direct("write", given)).body).toMatch(/terminated|ECONNRESET/);
    // Any pooled connection has been found broken after these, so a call has tried to open one.
    await Promise.all(Array.from({ length: 30 }, () => direct("write", given)));
    proxy.swallowing = true;
    proxy.refuse(false);
    const replies = await Promise.all(Array.from({ length: 30 }, () => direct("write", given)));
    expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([503]));
    expect(replies.map(({ body }) => body).join()).not.toMatch(/timeout/);
    expect(proxy.stillHeld).toBeLessThanOrEqual(1);

    proxy.swallowing = false;
    proxy.refuse(true);
    proxy.refuse(false);
    await expect.poll(async () => (await direct("write", given)).status).toBe(200);
  });
});

describe("a receipt", () => {
  it("gives the result to a fleet that was restored to a time before the write", async () => {
    let runs = 0;
    const given = { script: script((context) => (runs++, addFee(context))) };
    const first = await direct("write", given, "restored");
    const latest = "created_at = (select max(created_at) from taskfleet.effects)";
    // No trigger fires, as none does in a restore.
    await fleet.query(`set session_replication_role = replica; delete from taskfleet.effects where ${latest}`);
    expect((await direct("write", { ...given, text: "other" }, "restored")).body).toMatch(/idempotency_conflict/);
    expect([await direct("write", given, "restored"), runs]).toEqual([first, 1]);
  });

  it("is deleted with its conversation, and no other is", async () => {
    const [kept, erased] = [await call("write", () => "kept-secret"), await call("write", () => "erased-secret")];
    expect(await receiptsWith("erased-secret")).toBe(1);
    await client.erase(erased.contextId);
    await expect.poll(() => receiptsWith("erased-secret")).toBe(0);
    await expect.poll(() => fleet.query("select from taskfleet.spent_receipts")).toEqual([]);
    expect(await receiptsWith(kept.text!)).toBe(1);
  });

  it("that is erased but not yet deleted answers no new task under the same key", async () => {
    let runs = 0;
    const request = { text: script(() => `result ${++runs}`), data: "write", wait: true };
    const submit = () => client.submit(request, { idempotencyKey: "again" });
    const first = await submit();
    // Under another name, no tool service deletes it.
    await fleet.query("update taskfleet.effects set database = 'aside' where root_id = $1", [first.id]);
    await client.erase(first.contextId);
    expect(await submit()).toMatchObject({ id: first.id, text: "result 2" });
    expect(await receiptsWith("result 1")).toBe(0);
  });

  it("is one fleet's alone, and goes when its task's retention is over", async () => {
    const second = await startTestFleet(config, { settings: { ...settings, retentionMs: 500 } });
    try {
      let runs = 0;
      const request = { text: script(() => `fleet ${++runs}`), data: "write", wait: true };
      const key = { idempotencyKey: "shared" };
      const first = await client.submit(request, key);
      expect(await second.client.submit(request, key)).toMatchObject({ id: first.id, text: "fleet 2" });
      await expect.poll(() => receiptsWith("fleet 2")).toBe(0);
      expect(await receiptsWith("fleet 1")).toBe(1);
    } finally {
      await second.stop();
    }
  });
});
