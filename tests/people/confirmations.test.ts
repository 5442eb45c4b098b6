import { randomUUID } from "node:crypto";
import { afterAll, describe, expect, it, onTestFinished } from "vitest";
import { startFleet } from "../../apps/launcher/testing.ts";
import type { Task } from "../../sdk/client/index.ts";
import { defineAgent, defineRemoteAgent } from "../../sdk/index.ts";
import { replyToTask } from "../../shared/approvals/index.ts";
import { openBackend } from "../../shared/backend.ts";
import { LOCAL_CALLER } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { readTaskRow } from "../../shared/tasks/index.ts";
import { replay } from "../../workers/agent/replay/replay.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended, notesOf, pendingApprovals } from "../support/notes.ts";
import { runCommand } from "../support/processes.ts";
import { startReceiver } from "../support/receiver.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { desk, functionAgents, migrations, modelAgents, proposing } from "./confirm-rig.ts";

const log = createLog("silent");
const model = await startScriptedOpenAi(proposing);
const receiver = await startReceiver();
const standing = receiver.endpoint();
const { agents: driven, reserved } = modelAgents(model.url);
const agents = [...functionAgents, ...driven, { ...desk, name: "city" }, { ...desk, name: "lax", deduplicate: false }];
const { allowHosts } = readSettings({ TASKFLEET_ALLOW_HOSTS: "127.0.0.1" });
const fleet = await startTestFleet(
  { migrations, agents, webhooks: [{ url: standing.url }] },
  { settings: { allowHosts } },
);
const { client } = fleet;
afterAll(async () => {
  await fleet.stop();
  await model.stop();
  receiver.stop();
});

const ask = (text: string, agent = "desk") => client.submit({ agent, text, wait: true });
const say = ({ id }: Task, text: string) => client.answer(id, { text, wait: true });
const summaryOf = (task: Task) => task.confirmation?.summary;
const turnsOf = async ({ contextId }: Task) => (await client.transcript(contextId)).items;

async function post(url: string, body: object, headers = {}) {
  const init = { method: "POST", body: JSON.stringify(body) };
  const reply = await fetch(url, { ...init, headers: { "content-type": "application/json", ...headers } });
  return { status: reply.status, body: await reply.json() };
}

async function overA2a(url: string, agent: string, message: object) {
  const params = { message: { messageId: randomUUID(), role: "ROLE_USER", ...message } };
  const request = { jsonrpc: "2.0", id: 1, method: "SendMessage", params };
  return (await post(`${url}/a2a/${agent}`, request, { "a2a-version": "1.0" })).body;
}

describe("in words", () => {
  it("shows a confirmation as a question, takes a correction and then a yes, and records it all", async () => {
    const task = await ask("Monday");
    const text = 'Book Monday\n\nReply "yes" to confirm, or say what to change.';
    const confirmation = { id: task.questionId, tool: "book", summary: "Book Monday", editable: ["text"] };
    expect(task).toMatchObject({ waiting: { reason: "question" }, text, confirmation });
    expect(task.confirmation?.arguments).toEqual({ text: "Monday", guest: "Ada" });

    const second = await say(task, "yes but on Friday");
    expect(summaryOf(second)).toBe("Book yes but on Friday");
    expect(await notesOf(fleet, task.id)).toEqual([]);
    const done = await say(task, "Yes!");
    expect([done.text, done.confirmation]).toEqual(["Booked yes but on Friday", undefined]);
    expect(await notesOf(fleet, task.id)).toEqual(["yes but on Friday"]);

    expect((await turnsOf(task)).slice(1, -1)).toMatchObject([
      { kind: "question", text, confirmationId: task.questionId },
      { kind: "answer", role: "user", text: "yes but on Friday", confirmationId: task.questionId },
      { kind: "question", confirmationId: second.questionId },
      { kind: "answer", text: "Yes!", confirmationId: second.questionId },
    ]);
    expect((await client.approvals({ taskId: task.id })).items).toMatchObject([
      { state: "approved", by: "caller", decidedBy: "local", comment: null },
      { state: "rejected", decider: { kind: "local" }, comment: "yes but on Friday" },
    ]);
    expect(await replay(await client.trace(task.id), agents, { settings: fleet.settings, log })).toMatchObject({
      matches: true,
    });
  });

  it.for(["instructed", "rules", "graph", "adopted"])("lets the agent %s propose again", async (agent) => {
    const task = await ask("Monday", agent);
    const again = await say(task, "what was that?");
    expect([summaryOf(again), again.questionId === task.questionId]).toEqual(["Book Monday", false]);
    expect(summaryOf(await say(task, "Friday"))).toBe("Book Friday");
    expect((await say(task, "好的")).text).toBe("Done");
    expect([...(await notesOf(fleet, task.id)), ...reserved.splice(0)]).toEqual(["Friday"]);
    const replayed = await replay(await client.trace(task.id), agents, { settings: fleet.settings, log });
    expect(replayed).toMatchObject({ matches: true, differences: [] });
  });

  it("gives the agent the data and the files of a reply, which is then no yes", async () => {
    const task = await ask("Monday");
    const files = [{ name: "a.bin", bytes: "QUJD".repeat(50_000) }];
    const done = await client.answer(task.id, { text: "yes", data: { seats: 2 }, files, wait: true });
    expect([done.text, await notesOf(fleet, task.id)]).toEqual(['Read 200000 and {"seats":2}', []]);
    const [row] = await fleet.query("select length(result::text) from taskfleet.waits where id = $1", [
      task.questionId,
    ]);
    expect(row.length).toBeLessThan(1_000);
  });

  it("asks in Chinese after a Chinese summary, and shows the arguments of a call that has no summary", async () => {
    expect((await ask("周五晚上的座位")).text).toContain("回复“确认”");
    expect((await ask("a table for 王伟")).text).toContain('Reply "yes"');
    expect((await ask("pay")).text).toContain('Call pay with {"cents":5}');
  });

  it("takes a shortcut's answer or decision, for only the confirmation that it names", async () => {
    const { task_id, conversation_id, confirmation } = (await post(`${fleet.url}/v1/ask`, { query: "then a b" })).body;
    const yes = { query: "ok", task_id, question_id: confirmation.id };
    const { body: next } = await post(`${fleet.url}/v1/ask`, yes);
    expect((await post(`${fleet.url}/v1/ask`, yes)).status).toBe(409);
    const decide = (approval_id: string) =>
      post(`${fleet.url}/api/hitl/approve`, { thread_id: conversation_id, approved: true, approval_id });
    expect((await decide(confirmation.id)).status).toBe(404);
    expect((await decide(next.confirmation.id)).body.answer).toBe("Booked a, Booked b");
  });

  it("is corrected and confirmed from the command line", async () => {
    const taskfleet = (...args: string[]) => runCommand(args, { env: { TASKFLEET_URL: fleet.url } });
    const asked = await taskfleet("ask", "--agent", "desk", "Monday");
    expect(asked).toMatchObject({ code: 2, stdout: expect.stringContaining("Book Monday") });
    const stale = /npx taskfleet (.*)/.exec(asked.stderr)![1]!.split(" ");
    const corrected = await taskfleet("ask", "--task", stale[2]!, "Friday");
    expect(await taskfleet(...stale)).toMatchObject({ stderr: expect.stringContaining("already rejected") });
    const hinted = /npx taskfleet (.*)/.exec(corrected.stderr)![1]!.split(" ");
    expect(await taskfleet(...hinted)).toMatchObject({ code: 0, stdout: "Booked Friday\n" });
  });

  it("never decides an approver's approval, nor a confirmation that one hides", async () => {
    const task = await ask("beside");
    await client.answer(task.id, "Monday");
    await expect.poll(async () => (await pendingApprovals(client, task.id)).at(-1)?.by).toBe("caller");
    const [approval] = await pendingApprovals(client, task.id);
    for (const questionId of [undefined, approval!.id]) {
      await expect(client.answer(task.id, { text: "yes", questionId })).rejects.toMatchObject({ status: 409 });
    }
    await client.approve(approval!.id);
    expect((await say(task, "yes")).text).toBe("Saved, Booked Monday");
  });

  it("takes no yes after the confirmation's time", async () => {
    const task = await ask("Monday");
    await fleet.query("update taskfleet.waits set expires_at = now() where id = $1", [task.questionId]);
    await expect(say(task, "yes")).rejects.toMatchObject({ status: 409 });
    expect((await ended(client, task.id)).text).toBe("Left Monday");
  });
});

describe.each(["both", "then"])("a repeated yes, with %s", (how) => {
  async function expectOnlyFirst(task: Task) {
    const first = task.confirmation!.arguments as { text: string };
    await expect.poll(() => notesOf(fleet, task.id)).toEqual([first.text]);
    expect((await client.wait(task.id)).questionId).not.toBe(task.questionId);
    expect(await pendingApprovals(client, task.id)).toHaveLength(1);
  }

  it("is refused if it names its confirmation", async () => {
    const task = await ask(`${how} a b`);
    const yes = { text: "yes", questionId: task.questionId!, wait: true };
    await client.answer(task.id, yes);
    await expect(client.answer(task.id, yes)).rejects.toMatchObject({ status: 409, code: "no_open_question" });
    await expectOnlyFirst(task);
  });

  it("is refused if it arrived before the first was stored", async () => {
    const task = await ask(`${how} a b`);
    const backend = await openBackend(fleet.settings, log, { outageTimeoutMs: 10_000 });
    onTestFinished(() => backend.close());
    const atArrival = (await readTaskRow(backend.db, "default", task.id))!;
    await say(task, "yes");
    const copy = replyToTask(backend, atArrival, { message: { text: "yes" }, sender: LOCAL_CALLER });
    await expect(copy).rejects.toMatchObject({ code: "no_open_question" });
    await expectOnlyFirst(task);
  });

  it("is taken once under an idempotency key", async () => {
    const task = await ask(`${how} a b`);
    for (const _ of [1, 2]) await client.answer(task.id, { text: "yes", wait: true }, { idempotencyKey: "k" });
    await expectOnlyFirst(task);
  });

  it.for(["desk", "lax"])("is taken once as an A2A message to %s", async (agent) => {
    const task = await ask(`${how} a b`, agent);
    const yes = { messageId: "m", taskId: task.id, parts: [{ text: "yes" }] };
    for (const _ of [1, 2]) expect((await overA2a(fleet.url, agent, yes)).error).toBeUndefined();
    const named = { ...yes, messageId: "n", metadata: { questionId: task.questionId } };
    expect((await overA2a(fleet.url, agent, named)).error.message).toContain("already approved");
    await expectOnlyFirst(task);
  });
});

describe("by a decision", () => {
  it("takes a refusal's comment for a correction, and an edit only of editable fields", async () => {
    const task = await ask("Monday");
    await client.reject(task.questionId!, { comment: "Friday" });
    const { id } = (await client.wait(task.id)).confirmation!;
    const edit = client.approve(id, { arguments: { text: "Friday", guest: "Eve" } });
    await expect(edit).rejects.toMatchObject({ status: 400 });
    await client.approve(id, { arguments: { text: "Sunday", guest: "Ada" } });
    await ended(client, task.id);
    expect(await notesOf(fleet, task.id)).toEqual(["Sunday"]);
    expect((await turnsOf(task)).filter(({ kind }) => kind === "answer")).toMatchObject([
      { text: "Declined: Friday" },
      { text: "Confirmed with these arguments", data: { text: "Sunday" } },
    ]);
  });

  it.for(["reviewed", "reviewed-adopted"])("is still needed after the review of the agent %s", async (agent) => {
    const task = await ask("Monday", agent);
    expect(task.waiting?.reason).toBe("approval");
    await client.approve((await pendingApprovals(client, task.id))[0]!.id);
    expect(summaryOf(await client.wait(task.id))).toBe("Book Monday");
    expect([await notesOf(fleet, task.id), reserved]).toEqual([[], []]);
    await say(task, "yes");
    expect([...(await notesOf(fleet, task.id)), ...reserved.splice(0)]).toEqual(["Monday"]);
  });
});

describe("from below the root", () => {
  it("goes to the root's caller, from any depth and from a map", async () => {
    const task = await ask("child child map a b");
    const seen = [];
    for (let shown = task; shown.confirmation; shown = await say(task, seen.length === 1 ? "no" : "yes")) {
      seen.push(summaryOf(shown)!.slice(-1));
    }
    const outcomes = [`Left ${seen[0]}`, `Booked ${seen[1]}`];
    expect((await client.get(task.id)).text?.split(", ").toSorted()).toEqual(outcomes.toSorted());
  });

  it("is asked after a handoff, by an agent that knows the correction", async () => {
    const task = await ask("Monday");
    expect(summaryOf(await say(task, "somebody else"))).toBe("Book for somebody else");
    expect((await say(task, "y")).text).toBe("Booked for somebody else");
    const replayed = await replay(await client.trace(task.id), agents, { settings: fleet.settings, log });
    expect(replayed).toMatchObject({ matches: true, differences: [] });
  });

  it("comes from another fleet as a question, which takes words or a data part", async () => {
    const far = defineRemoteAgent({ name: "far", card: `${fleet.url}/a2a/desk` });
    const front = defineAgent({
      name: "front",
      description: "Passes requests on",
      delegates: ["far"],
      run: async (ctx) => (await ctx.delegate("far", ctx.text)).text,
    });
    const near = await startTestFleet({ agents: [front, far] });
    const backend = await openBackend(near.settings, log, { outageTimeoutMs: 10_000 });
    onTestFinished(() => backend.close().finally(near.stop));
    const { id: taskId, text } = await near.client.submit({ text: "then a b", wait: true });
    expect(text).toContain("Book a");
    const atArrival = (await readTaskRow(backend.db, "default", taskId))!;
    expect((await near.client.answer(taskId, { text: "yes?", wait: true })).text).toContain("Book yes?");
    const late = replyToTask(backend, atArrival, { message: { text: "yes" }, sender: LOCAL_CALLER });
    await expect(late).rejects.toMatchObject({ code: "no_open_question" });
    const { status } = (await overA2a(near.url, "front", { taskId, parts: [{ text: "是的" }] })).result.task;
    const { approvalId, summary } = status.message.parts[1].data;
    expect(summary).toBe("Book b");
    const decision = { messageId: "d", taskId, parts: [{ data: { approvalId, decision: "approve" } }] };
    for (const _ of [1, 2]) expect((await overA2a(near.url, "front", decision)).error).toBeUndefined();
    expect((await ended(near.client, taskId)).text).toBe("Booked yes?, Booked b");
  });
});

it("refuses a direct call, which has no caller to ask", async () => {
  const url = new URL("/tools/call", fleet.toolsUrl).href;
  const { status, body } = await post(url, { name: "book", arguments: { text: "direct" } });
  expect([status, body.error.code]).toEqual([403, "confirmation_required"]);
  expect(await fleet.query("select from taskfleet.waits where task_id is null")).toEqual([]);
});

it("tells a task's own webhook of a confirmation as it was, and calls no approver to it", async () => {
  let isUp = false;
  const own = receiver.endpoint(() => (isUp ? 200 : undefined));
  const task = await client.submit({ agent: "desk", text: "Monday", webhook: { url: own.url }, wait: true });
  await say(task, "yes");
  isUp = true;
  for (const { response } of own.posts) if (!response.headersSent) response.end();
  const typesAt = ({ posts }: typeof own) =>
    posts.filter(({ body }) => body.task?.id === task.id).map(({ body }) => body.type);
  for (const hook of [own, standing])
    await expect.poll(() => typesAt(hook), { timeout: 20_000 }).toContain("task.completed");
  expect(own.posts.find(({ body }) => body.type === "task.input-required")?.body.task.confirmation).toEqual(
    task.confirmation,
  );
  expect(typesAt(own)).toContain("approval.requested");
  expect(typesAt(standing)).not.toContain("approval.requested");
});

it("can be tested with taskfleet/testing", { timeout: 60_000 }, async () => {
  const tested = await startFleet({ migrations, agents: functionAgents });
  onTestFinished(tested.stop);
  const second = await tested.answer(await tested.ask("then a b"), "c");
  expect(summaryOf(await tested.answer(second, "yes", { questionId: second.questionId! }))).toBe("Book b");
  expect((await tested.approve(second)).text).toBe("Booked c, Booked b");
});
