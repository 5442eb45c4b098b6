import { randomUUID } from "node:crypto";
import pg from "pg";
import { afterAll, describe, expect, it } from "vitest";
import { createClient, type Scope } from "../../sdk/client/index.ts";
import { createKey } from "../../shared/keys/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startIssuer } from "../support/issuer.ts";
import { ended, eventsOf, pendingApprovals } from "../support/notes.ts";
import { functionAgents, migrations } from "./confirm-rig.ts";

const issuer = await startIssuer();
const fleet = await startTestFleet({ migrations, agents: functionAgents }, { settings: issuer.settings() });
const db = new pg.Pool({ connectionString: fleet.settings.databaseUrl, max: 2 });
afterAll(async () => {
  await db.end();
  await fleet.stop();
  issuer.stop();
});

function holderOf(apiKey: string) {
  async function post(path: string, body: object) {
    const headers = { authorization: `Bearer ${apiKey}`, "content-type": "application/json", "a2a-version": "1.0" };
    const reply = await fetch(fleet.url + path, { method: "POST", headers, body: JSON.stringify(body) });
    return { status: reply.status, body: await reply.json() };
  }
  function sendData(taskId: string, data: object) {
    const message = { messageId: randomUUID(), role: "ROLE_USER", taskId, parts: [{ data }] };
    return post("/a2a/desk", { jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message } });
  }
  return { ...createClient({ url: fleet.url, apiKey }), post, sendData };
}

const keyWith = async (...scopes: Scope[]) => holderOf((await createKey(db, { tenant: "default", scopes })).key);
const backend = await keyWith("tasks");
const approver = await keyWith("approve");
const callers = {
  key: () => keyWith("tasks"),
  token: async () => holderOf((await backend.post("/api/tokens", { agent: "desk" })).body.token),
  person: async () => holderOf(await issuer.token({ sub: randomUUID() })),
};

describe.each(["key", "token", "person"] as const)("a %s", (kind) => {
  it("sees a child's confirmations, decides one and confirms one in words, and is recorded", async () => {
    const caller = await callers[kind]();
    const { id } = await caller.submit({ text: "child then a b", wait: true });
    const { confirmation } = await caller.get(id);
    expect(confirmation).toMatchObject({ summary: "Book a", arguments: { text: "a" } });
    expect(await caller.approval(confirmation!.id)).toMatchObject({ summary: "Book a", mayDecide: true });
    expect(await caller.approve(confirmation!.id)).toMatchObject({ state: "approved" });
    await caller.wait(id);
    expect((await caller.answer(id, { text: "yes", wait: true })).text).toBe("Booked a, Booked b");
    expect((await backend.approvals({ taskId: id })).items.map(({ decider }) => decider?.kind)).toEqual([kind, kind]);
    const events = await eventsOf(caller, id);
    expect(events).toContainEqual(
      expect.objectContaining({ data: expect.objectContaining({ taskId: id, confirmation }) }),
    );
  });

  it("decides neither an approver's approval nor the unknown outcome of a call that it confirmed", async () => {
    const caller = await callers[kind]();
    const paying = await caller.submit({ text: "pay", wait: true });
    await caller.answer(paying.id, { text: "yes", wait: true });
    for (const task of [paying, await caller.submit({ text: "guarded", wait: true })]) {
      const { id } = (await pendingApprovals(approver, task.id))[0]!;
      expect(await caller.get(task.id)).not.toHaveProperty("confirmation");
      await expect(caller.answer(task.id, { text: "yes", questionId: id })).rejects.toMatchObject({ status: 409 });
      await expect(caller.approve(id)).rejects.toMatchObject({ status: expect.toBeOneOf([403, 404]) });
      const isShown = await caller.approval(id).then(Boolean, () => false);
      expect(isShown).toBe(kind !== "token");
      expect(await approver.reject(id)).toMatchObject({ state: "rejected" });
    }
  });
});

it.for(["token", "person"] as const)("keeps a confirmation from another %s", async (kind) => {
  const [owner, other] = [await callers[kind](), await callers[kind]()];
  const { questionId } = await owner.submit({ text: "Monday", wait: true });
  const own = await other.submit({ text: "Friday", wait: true });
  await expect(other.approval(questionId!)).rejects.toMatchObject({ status: 404 });
  await expect(other.approve(questionId!)).rejects.toMatchObject({ status: 404 });
  await expect(other.answer(own.id, { text: "yes", questionId: questionId! })).rejects.toMatchObject({ status: 409 });
  expect((await owner.approval(questionId!)).state).toBe("pending");
});

it("keeps a user from erasing a call whose outcome an approver has yet to decide, and lets a key", async () => {
  const user = await callers.person();
  async function leaveUnknown() {
    const { id, contextId } = await user.submit({ text: "pay", wait: true });
    await user.answer(id, { text: "yes", wait: true });
    await user.cancel(id);
    return { contextId, outcome: (await pendingApprovals(approver, id))[0]! };
  }
  const { contextId, outcome } = await leaveUnknown();
  await expect(user.erase(contextId)).rejects.toMatchObject({ status: 409, code: "context_busy" });
  await approver.reject(outcome.id);
  await user.erase(contextId);
  await backend.erase((await leaveUnknown()).contextId);
  expect((await user.contexts()).items).toEqual([]);
});

it("lists only their own confirmations to a user, whatever their roles", async () => {
  for (const roles of [[], ["finance"]]) {
    const user = holderOf(await issuer.token({ sub: randomUUID(), roles }));
    const other = await backend.submit({ text: "Monday", wait: true });
    const own = await user.submit({ text: "child Friday", wait: true });
    expect((await user.approvals({})).items.map(({ id }) => id)).toEqual([own.questionId]);
    expect((await user.approvals({ taskId: other.id })).items).toEqual([]);
  }
});

it("is not for a mere approver, and is in no approver's inbox", async () => {
  const { id, contextId, questionId } = await backend.submit({ text: "Monday", wait: true });
  await expect(approver.approve(questionId!)).rejects.toMatchObject({ status: 403 });
  expect((await approver.post("/api/hitl/approve", { thread_id: contextId, approved: true })).status).toBe(403);
  expect(await pendingApprovals(approver, id)).toEqual([]);
  const operator = await keyWith("tasks", "approve");
  const inbox = async (query = {}) => (await operator.approvals(query)).items.map((approval) => approval.id);
  for (const query of [{}, { state: "pending" }, { mayDecide: true }])
    expect(await inbox(query)).not.toContain(questionId);
  expect(await inbox({ confirmations: true })).toContain(questionId);
  expect(await pendingApprovals(operator, id)).toHaveLength(1);
  const { body } = await backend.post("/api/hitl/approve", { thread_id: contextId, approved: true });
  expect(body.answer).toBe("Booked Monday");
});

it.for(["key", "person"] as const)("takes A2A's data part from a %s", async (kind) => {
  const caller = await callers[kind]();
  const { id, questionId } = await caller.submit({ text: "Monday", wait: true });
  expect((await caller.sendData(id, { approvalId: questionId, decision: "approve" })).body.error).toBeUndefined();
  expect((await ended(caller, id)).text).toBe("Booked Monday");
});
