import { randomUUID } from "node:crypto";
import pg from "pg";
import { afterAll, describe, expect, test } from "vitest";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { createKey, type NewKey } from "../../shared/keys/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { says, V1 } from "../gateway/a2a-rig.ts";
import { http } from "../gateway/rig.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startIssuer } from "../support/issuer.ts";
import { ended, eventsOf, pendingApprovals } from "../support/notes.ts";
import { startReceiver } from "../support/receiver.ts";
import { ASKED, clerkWith, FINANCE, refundTool } from "./approval-rig.ts";

const ran: unknown[] = [];
const tools = [
  refundTool("refund", { by: FINANCE, editable: ["cents", "memo"] }),
  refundTool("fixed", { by: FINANCE }),
  refundTool("legal", { by: { role: "Legal Team" } }),
  refundTool("plain", true),
  refundTool("large", { by: FINANCE, when: ({ cents }) => cents > 10_000 }, ran),
];
const [issuer, receiver] = await Promise.all([startIssuer(), startReceiver()]);
const { allowHosts } = readSettings({ TASKFLEET_ALLOW_HOSTS: "127.0.0.1" });
const fleet = await startTestFleet(
  { agents: [clerkWith(tools)] },
  { settings: { ...issuer.settings({ TASKFLEET_OIDC_TENANT_CLAIM: "tenant" }), allowHosts } },
);
const db = new pg.Pool({ connectionString: fleet.settings.databaseUrl, max: 2 });
afterAll(async () => {
  await db.end();
  await fleet.stop();
  issuer.stop();
  receiver.stop();
});

const holding = (apiKey: string) => ({
  ...createClient({ url: fleet.url, apiKey }),
  headers: { authorization: `Bearer ${apiKey}` },
});
const refusal = (status: number, words: string) => ({ status, message: expect.stringContaining(words) });
const idsIn = async (client: Client, query = {}) => (await client.approvals(query)).items.map(({ id }) => id);

async function newTenant() {
  const tenant = randomUUID();
  const key = async (given: Omit<NewKey, "tenant">) => holding((await createKey(db, { tenant, ...given })).key);
  const person = async (roles: string[], claims = {}) => holding(await issuer.token({ tenant, roles, ...claims }));
  const sender = await key({ scopes: ["tasks", "approve", "tools"], name: "shop" });
  async function ask(tool: string, data: object = ASKED, more = {}) {
    const task = await sender.submit({ text: tool, data, wait: true, ...more });
    return { task, ...(await pendingApprovals(sender, task.id))[0]! };
  }
  const resultOf = async ({ id }: { id: string }): Promise<unknown> => JSON.parse((await ended(sender, id)).text!);
  return { key, person, sender, ask, resultOf };
}

describe("who may decide", () => {
  test("an approval shows its terms, and only the role decides it, on every binding", async () => {
    const { key, person, sender, ask, resultOf } = await newTenant();
    const { id, task, ...approval } = await ask("refund");
    const terms = { by: FINANCE, editable: ["cents", "memo"] };
    expect(approval).toMatchObject({ ...terms, mayDecide: false });

    const others = [
      sender,
      await key({ scopes: ["approve"], roles: ["support", "Finance"] }),
      await person([]),
      await person(["support"]),
      await person(["taskfleet:approve", "taskfleet:admin"]),
    ];
    for (const other of others) {
      await expect(other.approve(id)).rejects.toMatchObject(refusal(403, '"finance"'));
      await expect(other.reject(id)).rejects.toMatchObject(refusal(403, '"finance"'));
    }
    const unscoped = await key({ scopes: ["tasks"], roles: ["finance"] });
    await expect(unscoped.approve(id)).rejects.toMatchObject(refusal(403, "approve"));

    const byShortcut = await http(
      `${fleet.url}/api/hitl/approve`,
      { thread_id: task.contextId, approved: true },
      sender.headers,
    );
    expect([byShortcut.status, byShortcut.body.error.message]).toEqual([403, expect.stringContaining("finance")]);
    const decision = says("", {
      taskId: task.id,
      parts: [{ data: { approvalId: id, decision: "approve", arguments: { cents: 10 } } }],
    });
    const overA2a = ({ headers }: typeof sender) =>
      http(`${fleet.url}/a2a/clerk/message:send`, decision, { ...V1, ...headers });
    const refused = await overA2a(sender);
    expect([refused.status, JSON.stringify(refused.body)]).toEqual([403, expect.stringContaining("finance")]);
    expect((await overA2a(unscoped)).status).toBe(403);
    expect((await sender.approval(id)).state).toBe("pending");

    const holder = await person(["finance", "taskfleet:tasks"]);
    // The second is a client's repeat of the first.
    for (const _ of [1, 2]) expect((await overA2a(holder)).status).toBe(200);
    expect(await resultOf(task)).toEqual({ ...ASKED, cents: 10 });
    expect((await eventsOf(sender, task.id)).find(({ type }) => type === "hitl_request")?.data).toMatchObject(terms);
  });

  test("a person with only a role sees that role's approvals in their tenant, and nothing else", async () => {
    const { person, sender, ask } = await newTenant();
    const [theirs, legal, plain] = [await ask("refund"), await ask("legal"), await ask("plain")];
    const foreign = await (await newTenant()).ask("refund");

    for (const holder of [await person(["finance"]), await person(["finance", "taskfleet:admin"])]) {
      expect((await holder.approvals()).items).toMatchObject([{ id: theirs.id, mayDecide: true }]);
      expect(await idsIn(holder, { taskId: legal.task.id })).toEqual([]);
      expect((await holder.approval(theirs.id)).arguments).toEqual(ASKED);
      for (const { id } of [legal, plain, foreign]) {
        await expect(holder.approval(id)).rejects.toMatchObject({ status: 404 });
        await expect(holder.approve(id)).rejects.toMatchObject({ status: expect.toBeOneOf([403, 404]) });
      }
      await expect(holder.approve(foreign.id)).rejects.toMatchObject({ status: 404 });
      await expect(holder.get(theirs.task.id)).rejects.toMatchObject({ status: expect.toBeOneOf([403, 404]) });
    }
    expect(await idsIn(await person([]))).toEqual([]);
    expect(await idsIn(sender, { state: "pending" })).toHaveLength(3);

    const holder = await person(["finance"]);
    expect(await holder.reject(theirs.id)).toMatchObject({ state: "rejected", mayDecide: false });
    expect([await idsIn(holder), await idsIn(holder, { mayDecide: true })]).toEqual([[theirs.id], []]);
  });

  test("the list can be narrowed to what the caller may decide", async () => {
    const { key, sender, ask } = await newTenant();
    const [, legal, plain] = [await ask("refund"), await ask("legal"), await ask("plain")];
    const lawyer = await key({ scopes: ["approve"], roles: ["Legal Team"] });
    expect((await lawyer.approvals()).items.map(({ mayDecide }) => mayDecide)).toEqual([true, true, false]);
    expect(await idsIn(lawyer, { mayDecide: true })).toEqual([plain.id, legal.id]);
    expect(await idsIn(sender, { mayDecide: true })).toEqual([plain.id]);
    expect(await idsIn(await key({ scopes: ["tasks"], roles: ["finance"] }), { mayDecide: true })).toEqual([]);
    const elsewhere = await key({ scopes: ["approve"], roles: ["Legal Team"], agents: ["another"] });
    await expect(elsewhere.approve(legal.id)).rejects.toMatchObject({ status: 404 });
    expect((await lawyer.approve(legal.id)).state).toBe("approved");
  });

  test("an unknown outcome needs the role, whether its task asks or has been canceled", async () => {
    const { person, sender, ask } = await newTenant();
    const asked = await ask("large", { ...ASKED, memo: "throw" });
    const hanging = await sender.submit({ text: "large", data: { ...ASKED, memo: "hang" } });
    await expect.poll(() => ran).toContainEqual({ ...ASKED, memo: "hang" });
    await sender.cancel(hanging.id);
    await expect.poll(() => pendingApprovals(sender, hanging.id), { timeout: 20_000 }).toHaveLength(1);

    for (const { id, kind } of [asked, ...(await pendingApprovals(sender, hanging.id))]) {
      expect(kind).toBe("outcome");
      await expect(sender.resolve(id, {})).rejects.toMatchObject(refusal(403, "finance"));
      expect((await (await person(["finance"])).resolve(id, {})).state).toBe("resolved");
    }
  });

  test("a direct call to the tool service is held to the same terms", async () => {
    const { person, sender } = await newTenant();
    const call = () =>
      http(new URL("/tools/call", fleet.toolsUrl).href, { name: "refund", arguments: ASKED }, sender.headers);
    expect((await call()).status).toBe(202);
    const holder = await person(["finance"]);
    const [id] = await idsIn(holder);
    await expect(sender.approve(id!)).rejects.toMatchObject(refusal(403, "finance"));
    await expect(holder.approve(id!, { arguments: { ...ASKED, invoice: "B" } })).rejects.toMatchObject({ status: 400 });
    await holder.approve(id!, { arguments: { cents: 5 } });
    expect((await call()).body.result).toEqual({ ...ASKED, cents: 5 });
  });
});

describe("edits", () => {
  test("a field that is not editable cannot be changed, added or left out", async () => {
    const { person, ask, resultOf } = await newTenant();
    const holder = await person(["finance"]);
    const { id, task } = await ask("refund");
    const edits: [string, Record<string, unknown>][] = [
      ["invoice", { ...ASKED, invoice: "B-2", cents: 9_000_000 }],
      ["invoice", { invoice: "B-2" }],
      ["invoice", {}],
      ["payee", { invoice: "A-1", cents: 1 }],
      ["payee", { ...ASKED, payee: { name: "Ann", ibans: ["DE2", "DE1"] } }],
      ["payee", { ...ASKED, payee: null }],
      ["cent", { ...ASKED, cent: 1 }],
    ];
    for (const [field, edit] of edits) {
      await expect(holder.approve(id, { arguments: edit })).rejects.toMatchObject(refusal(400, `"${field}"`));
    }
    await expect(holder.approve(id, { arguments: { cents: "1" } })).rejects.toMatchObject(refusal(400, "does not fit"));

    const reordered = { memo: "Half", payee: { ibans: ["DE1", "DE2"], name: "Ann" }, cents: 3_000, invoice: "A-1" };
    await holder.approve(id, { arguments: reordered });
    expect(await resultOf(task)).toEqual(reordered);

    const bare = await ask("refund", { invoice: "A-1", cents: 1, memo: "Kept" });
    await expect(holder.approve(bare.id, { arguments: ASKED })).rejects.toMatchObject(refusal(400, '"payee"'));
    const { editedArguments } = await holder.approve(bare.id, { arguments: { cents: 2 } });
    expect(editedArguments).toEqual({ invoice: "A-1", cents: 2, memo: "Kept" });
    expect(await resultOf(bare.task)).toEqual(editedArguments);
  });

  test("a rule with only a role allows no edit, and one with neither allows any", async () => {
    const { person, sender, ask, resultOf } = await newTenant();
    const holder = await person(["finance"]);
    const [fixed, plain] = [await ask("fixed"), await ask("plain")];
    const edit = { arguments: { ...ASKED, cents: 1 } };
    await expect(holder.approve(fixed.id, edit)).rejects.toMatchObject(refusal(400, '"cents"'));
    await holder.approve(fixed.id, { arguments: ASKED });
    await sender.approve(plain.id, { arguments: { invoice: "B-2", cents: 1 } });
    expect([await resultOf(fixed.task), await resultOf(plain.task)]).toEqual([ASKED, { invoice: "B-2", cents: 1 }]);
  });

  test("the tool service refuses an edit of an approval that was asked for before its rule was made stricter", async () => {
    const { sender, ask } = await newTenant();
    const { id, task } = await ask("refund");
    const older = "update taskfleet.waits set request = (request::jsonb - 'editable' - 'by')::json where id = $1";
    await fleet.query(older, [id]);
    await sender.approve(id, { arguments: { ...ASKED, invoice: "B-2" } });
    expect((await ended(sender, task.id)).error?.message).toContain('"invoice" of this call to refund cannot');
  });
});

describe("the record", () => {
  test("names a person by their token, in the API, the webhook and the trace", async () => {
    const { person, sender, ask } = await newTenant();
    const hook = receiver.endpoint();
    const { id, task } = await ask("refund", ASKED, { webhook: { url: hook.url } });
    const ada = await person(["finance"], { sub: "u-17", name: "Ada" });
    await expect(ada.approve(id, { onBehalfOf: "cfo" })).rejects.toMatchObject(refusal(400, "onBehalfOf"));

    const record = { decidedBy: "u-17", decider: { kind: "person", id: "u-17", name: "Ada" } };
    expect(await ada.approve(id)).toMatchObject({ ...record, onBehalfOf: null });
    await expect.poll(hook.types, { timeout: 10_000 }).toContain("task.completed");
    expect(hook.posts.find(({ body }) => body.type === "approval.decided")?.body.approval).toMatchObject(record);
    expect((await sender.trace(task.id)).spans.find(({ kind }) => kind === "approval")?.output).toMatchObject(record);
  });

  test("names a key as a key, whomever it claims to act for, and still reads a decision of 0.1.0", async () => {
    const { sender, ask } = await newTenant();
    const { id } = await ask("plain");
    const decider = { kind: "key", name: "shop" };
    expect(await sender.approve(id, { onBehalfOf: "cfo" })).toMatchObject({ decidedBy: "shop", decider });
    await fleet.query(`update taskfleet.waits set result = '{"decidedBy": "dana"}' where id = $1`, [id]);
    expect(await sender.approval(id)).toMatchObject({ decidedBy: "dana", decider: null });
  });
});
