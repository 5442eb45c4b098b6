import { randomUUID } from "node:crypto";
import { expect, it } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import type { Client } from "../../sdk/client/index.ts";
import { defineAgent, TaskError, type AgentContext } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { checkTasks } from "../../workers/agent/replay/check-tasks.ts";
import { ended, eventsOf, guardedNote, note, notesOf, pendingApprovals } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { queryOnce } from "../support/services.ts";
import { held, site } from "./site.ts";

const about = { name: "dunning", description: "Chases an invoice", tools: [note, guardedNote] };

function dunning({
  mail = "Please pay",
  question = "Has it been paid?",
  version = undefined as string | undefined,
} = {}) {
  async function run(ctx: AgentContext) {
    if (ctx.text === "hello") return `hello from ${version}`;
    await ctx.call(note, { text: mail }, { key: "mail" });
    if ((await ctx.ask(question)).text === "Paid") return `closed by ${version}`;
    await ctx.call(note, { text: "late fee" }, { key: "fee" });
    return "fee added";
  }
  return defineAgent({ ...about, version, run });
}

const chase = (client: Client, details = {}) => client.submit({ text: "Chase", wait: true, ...details });
const changes = [
  ["a mail that it has sent", { mail: "Kindly pay" }, /had called note \("call\/note\/mail"\).*other arguments/],
  ["the question that it waits on", { question: "Settled?" }, /had asked "Has it been paid\?".*ask "Settled\?".*key/],
] as const;

it.each(changes)(
  "holds a task when a deploy rewords %s, and finishes it after a rollback",
  async (_what, change, why) => {
    const { deploy, settings } = await site();
    const contextId = randomUUID();
    const task = await chase(await deploy(dunning()), { contextId });
    let client = await deploy(dunning(change));
    await client.answer(task.id, { text: "Paid" });
    expect(await held(client, task.id)).toMatchObject({
      state: "working",
      error: { message: expect.stringMatching(why) },
    });
    expect((await client.submit({ text: "hello", contextId, wait: true })).state).toBe("completed");

    client = await deploy(dunning());
    expect(await ended(client, task.id)).toMatchObject({ text: "closed by undefined", attempts: 1, error: null });
    expect(await notesOf({ settings }, task.id)).toEqual(["Please pay"]);
    const runs = (await client.trace(task.id)).spans.filter(({ kind }) => kind === "run");
    expect(runs.map(({ outcome }) => outcome)).toEqual(["paused", "held", "completed"]);
  },
);

it("charges a held task nothing against its deadline, and offers it again when asked to", async () => {
  const { deploy, settings } = await site();
  const task = await chase(await deploy(dunning()));
  const read = async () =>
    (await queryOnce(settings.databaseUrl, "select spent_ms, last_lease from taskfleet.tasks"))[0];
  const before = await read();
  const client = await deploy(dunning({ mail: "Kindly pay" }));
  await client.answer(task.id, { text: "Paid" });
  await held(client, task.id);
  expect((await client.retry(task.id)).id).toBe(task.id);
  await expect.poll(read).toEqual({ spent_ms: before.spent_ms, last_lease: 3 });
  await held(client, task.id);
  await client.cancel(task.id);
  expect((await ended(client, task.id)).state).toBe("canceled");
});

it("keeps a task on its version, in one config or on another worker, and gives new tasks to the first", async () => {
  const { deploy, add } = await site();
  const [v1, v2] = [dunning({ version: "1" }), dunning({ version: "2" })];
  const finish = async (client: Client, { id }: { id: string }) =>
    (await client.answer(id, { text: "Paid", wait: true })).text;
  let client = await deploy(v1);
  const [first, ...others] = await Promise.all(Array.from({ length: 6 }, () => chase(client)));

  client = await deploy([v2, v1]);
  expect(await finish(client, first!)).toBe("closed by 1");
  expect((await client.submit({ text: "hello", wait: true })).text).toBe("hello from 2");
  expect(await client.agents()).toMatchObject([{ name: "dunning", version: "2" }]);

  client = await deploy(v2);
  await add(v1);
  expect(new Set(await Promise.all(others.map((task) => finish(client, task))))).toEqual(new Set(["closed by 1"]));
});

it("finishes a held task once its old code is listed, under whatever version", async () => {
  const { deploy } = await site();
  const task = await chase(await deploy(dunning()));
  const reworded = dunning({ mail: "Kindly pay" });
  let client = await deploy(reworded);
  await client.answer(task.id, { text: "Paid" });
  await held(client, task.id);
  client = await deploy([reworded, dunning({ version: "old" })]);
  expect(await ended(client, task.id)).toMatchObject({ text: "closed by old", agentVersion: "old" });
});

it.each([
  ["a TypeError", new TypeError("x is undefined")],
  ["a TaskError", new TaskError("No such customer")],
])("holds a task whose new code throws %s before the end of its history", async (_what, error) => {
  const { deploy } = await site();
  const task = await chase(await deploy(dunning()));
  const client = await deploy(defineAgent({ ...about, attempts: 1, run: () => Promise.reject(error) }));
  await client.answer(task.id, { text: "Paid" });
  expect((await held(client, task.id)).error?.message).toContain(error.message);
});

it("goes on with new code that adds or drops reads and steps, or changes what is yet to come", async () => {
  const { deploy, settings } = await site();
  const withSteps = (names: string[], ending: string) =>
    defineAgent({
      ...about,
      async run(ctx) {
        for (const name of names) await ctx.step(name, () => name);
        await ctx.call(note, { text: "Please pay" }, { key: "mail" });
        await ctx.ask("Has it been paid?");
        await ctx.call(note, { text: ending });
        return ending;
      },
    });
  const task = await chase(await deploy(withSteps(["kept", "dropped"], "old ending")));
  const client = await deploy(withSteps(["added", "kept"], "new ending"));
  expect((await client.answer(task.id, { text: "Paid", wait: true })).text).toBe("new ending");
  expect(await notesOf({ settings }, task.id)).toEqual(["new ending", "Please pay"].toSorted());
});

it("lets an instructed agent go on under other instructions and without a tool that it has used", async ({
  onTestFinished,
}) => {
  const { deploy, settings } = await site();
  const calls = (name: string) => ({ calls: [{ name, arguments: { text: name } }] });
  const scripted = await startScriptedOpenAi([calls("note"), calls("guarded_note"), "Done"]);
  onTestFinished(() => scripted.stop());
  const model = { name: "openai:scripted", baseUrl: scripted.url };
  const task = await chase(await deploy(defineAgent({ ...about, model, instructions: "Be brief." })));
  const client = await deploy(defineAgent({ ...about, model, tools: [guardedNote], instructions: "Be kind." }));
  await client.approve((await pendingApprovals(client, task.id))[0]!.id);
  expect((await eventsOf(client, task.id)).at(-1)).toMatchObject({ data: { text: "Done" } });
  expect(scripted.requests).toHaveLength(3);
  expect(await notesOf({ settings }, task.id)).toEqual(["guarded_note", "note"]);
});

it("keeps a worker of 0.1.0 from a task whose history it could not read", async () => {
  const { deploy, settings } = await site();
  const client = await deploy(dunning());
  const claimAsOld = ({ id }: { id: string }) =>
    queryOnce(
      settings.databaseUrl,
      "insert into taskfleet.leases values ($1, 9, $1, 3, now(), now(), now(), now(), now())",
      [id],
    );
  await expect(claimAsOld(await chase(client))).rejects.toThrow("has run on a later release");
  await expect(claimAsOld(await chase(client, { text: "hello" }))).resolves.toEqual([]);
});

it("refuses a config that lists one version of an agent twice", () => {
  expect(() => flattenConfig({ agents: [dunning(), dunning()] })).toThrow("give each its own version");
  expect(() => flattenConfig({ agents: [dunning({ version: "2" })], include: [{ agents: [dunning()] }] })).toThrow(
    "both named",
  );
});

it("is checked beforehand, with no write and no call", async ({ onTestFinished }) => {
  const { deploy, stop, settings } = await site();
  const client = await deploy(dunning());
  const [waiting] = await Promise.all([chase(client), chase(client, { text: "hello" })]);
  await stop();
  const log = createLog("silent");
  const db = createPool(settings.databaseUrl, log, 1);
  onTestFinished(() => db.end());
  const stored = () =>
    queryOnce(
      settings.databaseUrl,
      "select to_jsonb(t), (select count(*) from taskfleet.steps) from taskfleet.tasks t",
    );
  const before = await stored();
  const check = (...agents: Parameters<typeof checkTasks>[0]) =>
    checkTasks(agents, { db, settings, log, build: "next" });
  const named = (message: RegExp) => [
    { taskId: waiting.id, agent: "dunning", version: "1", message: expect.stringMatching(message) },
  ];
  let computed = 0;
  const addsAStep = defineAgent({
    ...about,
    run: async (ctx) => (await ctx.step("new", () => computed++), dunning().run(ctx)),
  });

  await Promise.all([
    expect(check(dunning())).resolves.toEqual({ tasks: 1, incompatible: [], undecided: [] }),
    ...changes.map(([, change, why]) =>
      expect(check(dunning(change))).resolves.toMatchObject({ incompatible: named(why) }),
    ),
    expect(check(dunning({ mail: "Kindly pay" }), dunning({ version: "0" }))).resolves.toMatchObject({
      incompatible: [],
    }),
    expect(check({ ...dunning(), name: "renamed" })).resolves.toMatchObject({
      incompatible: named(/no agent named dunning/),
    }),
    expect(check(addsAStep)).resolves.toMatchObject({ incompatible: [], undecided: named(/step\/new/) }),
  ]);
  expect(computed).toBe(0);
  expect(await stored()).toEqual(before);
});
