import { randomUUID } from "node:crypto";
import { AIMessage } from "@langchain/core/messages";
import { MessagesDeltaValue, START, StateGraph, StateSchema } from "@langchain/langgraph";
import { afterAll, beforeEach, expect, test } from "vitest";
import { defineAgent, TaskError } from "../../sdk/index.ts";
import { openBackend } from "../../shared/backend.ts";
import { createLog } from "../../shared/log.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { deleteExpired, readTask, retryTask } from "../../shared/tasks/index.ts";
import { dropStaleJobs } from "../../workers/maintenance/recover-jobs.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended, guardedNote, note, notesConfig, notesOf } from "../support/notes.ts";
import { startReceiver } from "../support/receiver.ts";

/** Each table that grows with use. */
const CLEARED =
  "artifacts checkpoint_values checkpoint_writes checkpoints contexts deliveries effects events labels large_values spans steps tasks turns waits webhooks".split(
    " ",
  );
/** Tables that a duty of their own keeps small, and those that hold what somebody chose to store. */
const SELF_CLEARING =
  "leases map_items measurements receipts remote_tasks signals spent_receipts tokens tool_places tool_starts unfinished_calls usage_entries usage_marks usage_moments workers".split(
    " ",
  );
const KEPT =
  "agents identity keys knowledge_documents knowledge_passages knowledge_postings migrations profiles schedule_counts schedules secrets store_items tool_limits tools usage_totals webhook_secrets".split(
    " ",
  );

const chat = defineAgent({
  name: "chat",
  description: "Answers with all that its state holds of the user's words",
  graph: () =>
    new StateGraph(new StateSchema({ messages: MessagesDeltaValue }))
      .addNode("reply", ({ messages }) => {
        const said = messages.filter(({ type }) => type === "human").map(({ text }) => text);
        return { messages: [new AIMessage(said.join(" "))] };
      })
      .addEdge(START, "reply")
      .compile(),
  input: ({ text }) => ({ messages: [{ role: "user", content: text }] }),
});
let broken = false;
const clerk = defineAgent({
  name: "clerk",
  description: "Uses every table",
  tools: [note],
  delegates: ["chat"],
  async run(ctx) {
    await ctx.call(note, { text: ctx.text });
    if (broken) throw new TaskError("Broken");
    if (ctx.text === "ask") await ctx.ask("Sure?");
    ctx.artifact({ name: "receipt", text: "1" });
    return (await ctx.delegate("chat", ctx.text)).text;
  },
});
const echo = defineAgent({ name: "echo", description: "Echoes", run: ({ text }) => text });

const receiver = await startReceiver();
const fleet = await startTestFleet(
  { agents: [clerk, chat, echo], tools: [guardedNote], include: [notesConfig] },
  { settings: { allowHosts: readSettings({ TASKFLEET_ALLOW_HOSTS: "127.0.0.1" }).allowHosts } },
);
const { client, query } = fleet;
const backend = await openBackend(fleet.settings, createLog("silent"), { outageTimeoutMs: 5_000 });
afterAll(async () => {
  await backend.close();
  await fleet.stop();
  receiver.stop();
});
beforeEach(() => void (broken = false));

const DAY_MS = 86_400_000;
const sweep = () => deleteExpired(backend.db, DAY_MS);
const say = (agent: string, text: string, contextId?: string) => client.submit({ agent, text, contextId, wait: true });
const exists = ({ id }: { id: string }) => client.get(id).then(Boolean, (error) => error.status !== 404);

/** Moves all that has happened so far two days into the past. */
async function age(): Promise<void> {
  const back = (column: string) => `${column} = ${column} - interval '2 days'`;
  await query(`update taskfleet.tasks set ${back("created_at")}, ${back("updated_at")}`);
  await query(`update taskfleet.effects set ${back("created_at")}`);
  await query(`update taskfleet.waits set ${back("settled_at")}`);
}

async function tablesWithRows(): Promise<string[]> {
  const filled = CLEARED.map((name) => `select '${name}' as name where exists (select from taskfleet.${name})`);
  return (await query(filled.join(" union all "))).map(({ name }) => name);
}

const callDirectly = (name: string) =>
  fetch(new URL("/tools/call", fleet.toolsUrl), {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ name, arguments: { text: "direct" } }),
  });

test("every table has a rule", async () => {
  const tables = await query("select tablename from pg_tables where schemaname = 'taskfleet' and tablename <> 'notes'");
  expect(tables.map(({ tablename }) => String(tablename)).toSorted()).toEqual(
    [...CLEARED, ...SELF_CLEARING, ...KEPT].toSorted(),
  );
});

test("finished work is kept for its time, and then leaves no row, however many batches it takes", async () => {
  const hook = receiver.endpoint();
  const task = await client.submit({
    text: "milk",
    data: "x".repeat(20_000),
    metadata: { shop: 1 },
    webhook: { url: hook.url },
    wait: true,
  });
  for (const text of ["one", "two"]) await say("chat", text, task.contextId);
  await Promise.all(Array.from({ length: 110 }, () => say("echo", "x")));
  await Promise.all([callDirectly("note"), callDirectly("guarded_note")]);
  await client.reject((await client.approvals()).items[0]!.id);
  await expect.poll(async () => (await client.deliveries({ state: "pending" })).items).toEqual([]);

  await sweep();
  expect(await tablesWithRows()).toEqual(CLEARED);
  await age();
  await sweep();
  expect(await tablesWithRows()).toEqual([]);
  expect(await notesOf(fleet, task.id)).toEqual(["milk"]);
});

test("a task that waits for a person or in a queue stays, and finishes with no repeated write", async () => {
  const asking = await say("clerk", "ask");
  await client.pauseAgent("echo");
  const queued = await client.submit({ agent: "echo", text: "late" });
  await age();
  await sweep();
  await client.resumeAgent("echo");
  expect((await ended(client, queued.id)).text).toBe("late");
  expect((await client.answer(asking.id, { text: "yes", wait: true })).state).toBe("completed");
  expect(await notesOf(fleet, asking.id)).toEqual(["ask"]);
});

test("a conversation in use loses its old tasks, and keeps its transcript and its graph's state", async () => {
  const contextId = randomUUID();
  const old = [
    await say("chat", "one", contextId),
    await say("chat", "two", contextId),
    await say("chat", "three", contextId),
  ];
  await age();
  await say("echo", "still here", contextId);
  await sweep();
  expect(await Promise.all(old.map(exists))).toEqual([false, false, true]);
  expect((await client.transcript(contextId)).items).toHaveLength(8);
  expect((await say("chat", "four", contextId)).text).toBe("one two three four");

  await age();
  await sweep();
  expect(await tablesWithRows()).toEqual([]);
  expect((await say("chat", "afresh", contextId)).text).toBe("afresh");
});

test("erasing a conversation takes the checkpoints that outlived their tasks", async () => {
  const { contextId } = await say("chat", "one");
  await age();
  await say("chat", "two", contextId);
  await sweep();
  expect((await fetch(`${fleet.url}/api/contexts/${contextId}`, { method: "DELETE" })).ok).toBe(true);
  expect(await query("select from taskfleet.checkpoint_values where thread = $1", [contextId])).toEqual([]);
});

test("a failed task stays as long as its retry, and goes with it", async () => {
  broken = true;
  const failed = await say("clerk", "ask");
  await age();
  broken = false;
  const retry = await client.wait((await client.retry(failed.id)).id);
  await sweep();
  expect((await client.answer(retry.id, { text: "yes", wait: true })).state).toBe("completed");
  expect(await notesOf(fleet, failed.id, retry.id)).toEqual(["ask"]);
  await age();
  await sweep();
  expect(await tablesWithRows()).toEqual([]);
});

test("a retry is refused if its task's ledger was deleted a moment before", async () => {
  broken = true;
  const failed = await readTask(backend.db, "default", (await say("clerk", "x")).id);
  await age();
  await sweep();
  await expect(retryTask(backend.store, failed!)).rejects.toMatchObject({ code: "not_found" });
});

test("a task stays until its webhooks have been delivered", async () => {
  const hook = receiver.endpoint(() => undefined);
  const task = await client.submit({ agent: "echo", text: "x", webhook: { url: hook.url }, wait: true });
  await expect.poll(() => hook.posts).toHaveLength(1);
  await age();
  await sweep();
  expect(await exists(task)).toBe(true);
  hook.answer = () => 200;
  hook.posts[0]!.response.end();
  await expect.poll(() => sweep().then(() => exists(task))).toBe(false);
});

test("the jobs of canceled tasks do not pile up in a queue that stands still", async () => {
  await client.pauseAgent("echo");
  const [kept, ...others] = await Promise.all(
    ["a", "b", "c", "d"].map((text) => client.submit({ agent: "echo", text })),
  );
  for (const { id } of others) await client.cancel(id);
  await dropStaleJobs(backend);
  await expect.poll(() => backend.dispatcher.queue("echo").count()).toBe(1);
  await client.resumeAgent("echo");
  expect((await ended(client, kept!.id)).text).toBe("a");
});

test.each([
  [undefined, 30 * DAY_MS],
  ["0.5", DAY_MS / 2],
  ["OFF", Infinity],
])("TASKFLEET_RETENTION_DAYS=%s", (TASKFLEET_RETENTION_DAYS, ms) => {
  expect(readSettings({ TASKFLEET_RETENTION_DAYS }).retentionMs).toBe(ms);
});

test.each(["0", "-1", "30d"])("TASKFLEET_RETENTION_DAYS=%s is refused", (TASKFLEET_RETENTION_DAYS) => {
  expect(() => readSettings({ TASKFLEET_RETENTION_DAYS })).toThrow(/number of days.*"off"/);
});
