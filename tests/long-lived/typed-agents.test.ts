import { randomUUID } from "node:crypto";
import { AIMessage } from "@langchain/core/messages";
import { Annotation, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createAgent, toolStrategy } from "langchain";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { router } from "../../bundled/router/index.ts";
import { defineAgent, defineRemoteAgent, type Agent } from "../../sdk/index.ts";
import { describeAgent, faultInData } from "../../shared/agents/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { checkTasks } from "../../workers/agent/replay/check-tasks.ts";
import { replay } from "../../workers/agent/replay/replay.ts";
import { bindings, officialClient, says } from "../gateway/a2a-rig.ts";
import { held, site } from "../runtime/site.ts";
import { forgetCachedValues } from "../size/meter.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended, eventsOf, note, notesConfig, notesOf } from "../support/notes.ts";
import { startReceiver } from "../support/receiver.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const model = await startScriptedOpenAi();
const receiver = await startReceiver();
const scripted = { name: "openai:scripted", baseUrl: model.url };
const about = { description: "For a test", routable: false };
const Paid = z.object({ paid: z.boolean() });
const Invoice = z.object({
  invoice: z.string().refine((id) => id.startsWith("INV-"), "Must begin with INV-"),
  cents: z.int().default(100).transform(BigInt),
});

const dunning = defineAgent({
  name: "dunning",
  description: "Chases one overdue invoice",
  examples: ["Chase the overdue invoice"],
  accepts: Invoice,
  returns: Paid,
  run: ({ data }) => ({ paid: data.cents < 1_000n, dropped: "no field of the schema" }),
});
/** Returns whatever it is sent as `value`, and writes its text. */
const mirror = (name: string, returns: z.ZodType) =>
  defineAgent({
    ...about,
    name,
    returns,
    accepts: z.object({ value: z.unknown().optional() }),
    run: (ctx) => (ctx.write(ctx.text), ctx.data.value),
  });
const anything = mirror("anything", z.unknown());
const overdue = defineAgent({
  ...about,
  name: "overdue",
  delegates: [dunning, anything],
  accepts: z.object({ agent: z.string(), requests: z.array(z.any()) }),
  returns: z.array(z.unknown()),
  run: ({ data, delegate }) =>
    Promise.all(
      data.requests.map(async (request, key) => {
        const { state, data: given, error } = await delegate(data.agent, request, { key: String(key) });
        return state === "completed" ? given : error;
      }),
    ),
});
const handing = (name: string, returns?: z.ZodType) =>
  defineAgent({ ...about, name, returns, handoffs: [dunning, anything, "plain"], run: (ctx) => ctx.handoff(ctx.text) });
const judge = defineAgent({
  ...about,
  name: "judge",
  model: scripted,
  tools: [note],
  accepts: Invoice,
  returns: Paid,
  instructions: ({ data }) => `Judge ${data.invoice}, of ${data.cents} cents.`,
});
const Counted = Annotation.Root({ count: Annotation<number>({ reducer: (a, b) => a + b, default: () => 0 }) });
const manager = { ...about, model: scripted, delegates: [dunning] };

const agents: Agent[] = [
  router,
  dunning,
  anything,
  overdue,
  judge,
  mirror("strict", Paid),
  handing("front"),
  handing("typed-front", Paid),
  defineAgent({ ...about, name: "plain", run: ({ messages }) => messages.map(({ text }) => text).join("|") }),
  defineAgent({ ...about, name: "lister", model: scripted, returns: z.array(z.int()), instructions: "List." }),
  defineAgent({
    ...about,
    name: "ruled",
    model: "offline",
    tools: [note],
    returns: Paid,
    instructions: "Take a note.",
    offline: ({ results }) =>
      results.length > 0 ? { answer: "Noted" } : { calls: [{ tool: "note", arguments: { text: "once" } }] },
  }),
  defineAgent({ ...manager, name: "manager", instructions: "Delegate." }),
  defineAgent({ ...manager, name: "graph-manager", graph: (kit) => createAgent(kit) }),
  defineAgent({
    ...about,
    name: "counter",
    accepts: z.object({ add: z.int() }),
    returns: z.object({ count: z.int().max(10) }),
    graph: ({ context }) =>
      new StateGraph(Counted)
        .addNode("add", () => ({ count: context().data.add }))
        .addEdge(START, "add")
        .compile(),
    input: () => ({ count: 0 }),
  }),
  defineAgent({
    ...about,
    name: "talker",
    returns: z.object({ turns: z.int() }),
    graph: () =>
      new StateGraph(MessagesAnnotation)
        .addNode("say", () => ({ messages: [new AIMessage("In words")] }))
        .addEdge(START, "say")
        .compile(),
    output: ({ messages }) => ({ turns: messages.length }),
  }),
  defineAgent({
    ...about,
    name: "responder",
    model: scripted,
    returns: Paid,
    graph: (kit) => createAgent({ model: kit.model, responseFormat: toolStrategy(Paid) }),
  }),
];
const settings = { allowHosts: [{ range: "127.0.0.1/32" }], grpcPort: 0 };
const fleet = await startTestFleet({ agents, include: [notesConfig] }, { settings });
afterAll(() => Promise.all([fleet.stop(), model.stop()]).finally(() => receiver.stop()));

const { client } = fleet;
const ask = (agent: string, data: unknown, more = {}) => client.submit({ agent, data, wait: true, ...more });
const post = async (body: object) => {
  const reply = await fetch(`${fleet.url}/api/tasks`, { method: "POST", body: JSON.stringify(body) });
  return { status: reply.status, body: await reply.json() };
};
const refusal = (message: RegExp) => ({
  status: 400,
  code: "invalid_request",
  message: expect.stringMatching(message),
});
const failure = (code: string, message: RegExp) => ({ code, message: expect.stringMatching(message) });
const INVOICE = { invoice: "INV-7" };

describe("a function", () => {
  test("gets parsed data, and its result is the same wherever the task is shown", async () => {
    const hook = receiver.endpoint();
    const { body: task } = await post({ agent: "dunning", data: INVOICE, wait: true, webhook: { url: hook.url } });
    const result = { text: '{"paid":true}', data: { paid: true } };
    expect(task).toMatchObject({ state: "completed", input: { text: "", data: INVOICE }, ...result });
    expect(await client.get(task.id)).toEqual(task);
    expect((await client.list({ contextId: task.contextId })).items).toEqual([task]);
    expect((await eventsOf(client, task.id)).at(-1)).toMatchObject({ type: "done", data: result });
    expect((await client.transcript(task.contextId)).items.at(-1)).toMatchObject({ kind: "reply", ...result });
    await expect.poll(() => hook.types()).toEqual(["task.submitted", "task.working", "task.completed"]);
    expect(hook.posts.map(({ body }) => body.task.data)).toEqual([undefined, undefined, { paid: true }]);
  });

  test("keeps what it wrote as its text, and a later task's model is told the data too", async () => {
    const task = await ask("strict", { value: { paid: false } }, { text: "Not yet" });
    expect(task).toMatchObject({ text: "Not yet", data: { paid: false } });
    const next = await ask("plain", undefined, { text: "And?", contextId: task.contextId });
    expect(next.text).toContain('|Not yet\n\n{"paid":false}|');
    expect(next).not.toHaveProperty("data");
  });

  test.each([[null], [false], [0], ["words"], [[]]])("may return %j", async (value) => {
    expect((await ask("anything", { value })).data).toEqual(value);
  });

  test("is not sent what the gateway can tell does not fit", async () => {
    const contextId = randomUUID();
    await expect(ask("dunning", { invoice: 7 }, { contextId })).rejects.toMatchObject(
      refusal(/what dunning accepts\. data\.invoice: .*expected string, received number/),
    );
    await expect(ask("dunning", undefined, { contextId, text: "Chase" })).rejects.toMatchObject(
      refusal(/dunning needs data.*data\.invoice/),
    );
    expect((await post({ agent: "plain", contextId })).status).toBe(400);
    expect((await client.list({ contextId })).items).toEqual([]);
  });

  test("rejects data that only a refinement refuses", async () => {
    expect(await ask("dunning", { invoice: "7" })).toMatchObject({
      state: "rejected",
      attempts: 1,
      error: failure("invalid_data", /data\.invoice: Must begin with INV-/),
    });
  });

  test("fails at once with a result that does not fit or is too large", async () => {
    const unfit = await ask("strict", { value: { paid: "yes" } });
    expect(unfit).toMatchObject({ state: "failed", attempts: 1, error: failure("invalid_result", /data\.paid/) });
    expect(unfit).not.toHaveProperty("data");
    expect((await ask("anything", { value: "x".repeat(1_100_000) })).error).toEqual(failure("too_large", /1 MiB/));
  });

  test("leaves a large result of many small parts out of the task's row", async () => {
    const value = Array.from({ length: 20_000 }, (_, id) => ({ id, mark: "\uFDD0" }));
    forgetCachedValues();
    const parent = await ask("overdue", { agent: "anything", requests: [{ data: { value } }] });
    expect(parent.data).toEqual([value]);
    const sizes = "select octet_length(data_json) + octet_length(text) as size from taskfleet.tasks where root_id = $1";
    expect((await fleet.query(sizes, [parent.id])).map(({ size }) => size < 200)).toEqual([true, true]);
  });
});

describe("the gateway's check", () => {
  const fault = (accepts: z.ZodType, data: unknown) =>
    faultInData(JSON.parse(JSON.stringify(describeAgent({ ...about, name: "a", accepts, instructions: "" }))), data);

  test.each<[string, z.ZodType, unknown]>([
    ["a pattern with flags", z.string().regex(/^inv-\p{Nd}+$/iu), "INV-7"],
    ["a text that is trimmed first", z.string().trim().max(3).regex(/^\w+$/).describe("Code"), " abc "],
    ["a coerced number", z.coerce.number().min(1).optional(), "5"],
    ["a coerced date", z.coerce.date(), "2030-01-31"],
    ["a value that is prepared", z.preprocess(Number, z.number()), "5"],
    ["a value with a fallback", z.int().catch(0), "many"],
    ["a missing value with a fallback", z.int().catch(0), undefined],
    ["a local time", z.iso.datetime({ local: true }), "2030-01-31T08:00:00"],
    ["a time with no seconds", z.iso.datetime({ precision: -1 }), "2030-01-31T08:00Z"],
    ["a text with a part", z.string().includes("a.b").startsWith("x"), "x\na.b"],
    ["a tree", z.json(), { a: [{ b: null }] }],
  ])("lets through what zod takes: %s", (_what, field, value) => {
    const accepts = z.object({ field });
    const data = JSON.parse(JSON.stringify({ field: value }));
    expect(accepts.safeParse(data).success).toBe(true);
    expect(fault(accepts, data)).toBeUndefined();
  });

  test("needs no data if the schema needs none", async () => {
    expect(fault(z.string().optional(), undefined)).toBeUndefined();
    expect(fault(z.string(), undefined)).toMatch(/needs data/);
    expect((await ask("anything", undefined, { text: "Hi" })).state).toBe("completed");
  });

  test("names the field in a union, and only the first faults of a long list", () => {
    const by = (kind: string, shape: z.ZodRawShape) => z.object({ kind: z.literal(kind), ...shape });
    const Way = z.discriminatedUnion("kind", [by("mail", { to: z.string() }), by("call", { number: z.int() })]);
    expect(fault(Way, { kind: "call", number: "7" })).toMatch(/data\.number: .*expected number/);
    expect(fault(z.array(z.int()), Array(1_000).fill("7"))).toMatch(/data\.4: [^;]*; and 995 more$/);
  });

  test.each([
    [{ accepts: { invoice: "string" } }, /accepts is not valid\. It must be a schema of zod 4/],
    [{ accepts: z.object({ due: z.date() }) }, /accepts .*a schema of JSON values \(Date/],
    [{ returns: z.bigint() }, /returns .*a schema of JSON values/],
    [{ returns: Paid, tools: [{ ...note, name: "give_result" }] }, /Rename your tool/],
  ])("is not built from a config's mistake (%#)", (options, message) => {
    const agent = { ...about, name: "a", instructions: "Help", ...options };
    expect(() => flattenConfig({ agents: [agent] })).toThrow(message);
  });
});

describe("a graph", () => {
  test("gives its state, which is not kept for later tasks if it does not fit", async () => {
    const contextId = randomUUID();
    const add = (count: number) => ask("counter", { add: count }, { contextId });
    expect((await add(4)).data).toEqual({ count: 4 });
    expect((await add(50)).error).toEqual(failure("invalid_result", /data\.count/));
    expect((await add(1)).data).toEqual({ count: 5 });
  });

  test("gives its output beside its last words, or its structured response", async () => {
    expect(await ask("talker", undefined, { text: "Hi" })).toMatchObject({ text: "In words", data: { turns: 2 } });
    model.script(({ tools }) => ({ calls: [{ name: tools[0]!, arguments: { paid: true } }] }));
    expect(await ask("responder", undefined, { text: "Hi" })).toMatchObject({
      text: '{"paid":true}',
      data: { paid: true },
    });
  });
});

describe("a model", () => {
  const gives = (value: object) => ({ calls: [{ name: "give_result", arguments: value }] });

  test("is made to give a result, and is told why one does not fit", async () => {
    model.script(["It is paid.", gives({ paid: "yes" }), gives({ paid: true })]);
    const task = await ask("judge", INVOICE);
    expect(task).toMatchObject({ state: "completed", text: '{"paid":true}', data: { paid: true } });
    expect(model.requests[0]).toMatchObject({
      system: expect.stringContaining("Judge INV-7, of 100 cents."),
      user: '{"invoice":"INV-7"}',
    });
    expect(model.requests.map(({ body }) => body.tool_choice)).toEqual([undefined, "required", undefined]);
    expect(model.requests[2]!.results[0]).toMatch(/data\.paid: .*expected boolean/);
    expect(model.refusals()).toEqual([]);
  });

  test("has three tries, and a retry gives it more without repeating a write", async () => {
    const saves = { calls: [{ name: "note", arguments: { text: "judged" } }] };
    model.script([saves, gives({}), "No idea", gives({ paid: 1 }), gives({ paid: false })]);
    const task = await ask("judge", INVOICE);
    expect(task).toMatchObject({
      state: "failed",
      attempts: 1,
      error: failure("invalid_result", /3 tries.*data\.paid/),
    });
    const retry = await ended(client, (await client.retry(task.id)).id);
    expect(retry.data).toEqual({ paid: false });
    expect(await notesOf(fleet, task.id, retry.id)).toEqual(["judged"]);
  });

  test("may not give the result before it has seen what its other calls did", async () => {
    const calls = [{ name: "note", arguments: { text: "first" } }, ...gives({ paid: true }).calls];
    model.script([{ calls }, gives({ paid: false })]);
    expect((await ask("judge", INVOICE)).data).toEqual({ paid: false });
  });

  test("may write the value as its text, and gives one that is no object in a field", async () => {
    model.script(['```json\n{"paid": true}\n```', gives({ value: [1, 2] })]);
    expect((await ask("judge", INVOICE)).data).toEqual({ paid: true });
    expect((await ask("lister", undefined, { text: "Two" })).data).toEqual([1, 2]);
  });

  test("that is the offline engine does not take the reminder for a new request", async () => {
    const task = await ask("ruled", undefined, { text: "Go" });
    expect(task.error).toEqual(failure("invalid_result", /It said: Noted/));
    expect(await notesOf(fleet, task.id)).toEqual(["once"]);
  });

  test.each(["manager", "graph-manager"])(
    "of %s is shown the schemas, sends data and sees the child's",
    async (agent) => {
      const sends = (data: object) => ({ calls: [{ name: "delegate", arguments: { agent: "dunning", data } }] });
      model.script([sends({ id: 7 }), sends(INVOICE), "Paid"]);
      const task = await ask(agent, undefined, { text: "Chase 7" });
      expect(task.text).toBe("Paid");
      const shown = JSON.stringify(model.requests[0]!.body.tools);
      expect(shown).toMatch(/dunning takes data that fits .*invoice.*returns data that fits .*paid/);
      expect(shown).toContain('"data":{"anyOf":[{"type":"object","properties":{"invoice"');
      const [refused, result] = model.requests[2]!.results;
      expect(refused).toMatch(/^Error: .*data\.invoice/);
      expect(JSON.parse(result!).data).toEqual({ paid: true });
      expect(JSON.parse(result!)).not.toHaveProperty("text");
      expect((await client.list({ parentId: task.id })).items).toHaveLength(1);
    },
  );
});

describe("other agents", () => {
  const chase = (...requests: unknown[]) => ask("overdue", { agent: "dunning", requests });

  test("get a child's data, and a child whose data does not fit is only a result", async () => {
    const task = await chase({ data: INVOICE }, { data: { invoice: 7 } }, "No data");
    const rejected = failure("invalid_data", /data\.invoice/);
    expect(task.data).toEqual([{ paid: true }, rejected, rejected]);
    expect((await chase(INVOICE)).error).toEqual(failure("invalid_arguments", /{ text, data, files }.*"invoice"/));
  });

  test("are replayed with that data, and a changed result is a difference", async () => {
    const trace = await client.trace((await chase({ data: INVOICE })).id);
    const replayed = (...code: Agent[]) => replay(trace, code, { settings: fleet.settings, log: createLog("silent") });
    expect(await replayed(overdue, dunning)).toMatchObject({ matches: true, tasks: 2 });
    const changed = defineAgent({ ...dunning, run: (ctx) => (ctx.write('{"paid":true}'), { paid: false }) });
    expect((await replayed(overdue, changed)).differences).toMatchObject([
      { agent: "dunning", kind: "ending", recorded: { data: { paid: true } }, replayed: { data: { paid: false } } },
    ]);
  });

  test("hand the request's data over, if it fits", async () => {
    expect(await ask("front", INVOICE, { text: "dunning" })).toMatchObject({ agent: "dunning", data: { paid: true } });
    expect(await ask("front", { id: 7 }, { text: "dunning" })).toMatchObject({
      agent: "front",
      error: failure("invalid_arguments", /data\.invoice/),
    });
  });

  test("cannot break by a handoff what their caller was promised", async () => {
    expect((await ask("typed-front", INVOICE, { text: "dunning" })).data).toEqual({ paid: true });
    expect((await ask("typed-front", {}, { text: "plain" })).error).toEqual(failure("not_allowed", /returns none/));
    expect((await ask("typed-front", { value: { paid: 1 } }, { text: "anything" })).error).toEqual(
      failure("invalid_result", /what typed-front, which the task was sent to, returns\. data\.paid/),
    );
  });

  test("are picked by the router only for a request that brings the data that they need", async () => {
    const text = "Chase the overdue invoice";
    expect(await ask("router", INVOICE, { text })).toMatchObject({ agent: "dunning", data: { paid: true } });
    expect(await ask("router", undefined, { text })).toMatchObject({ agent: "router", state: "completed" });
  });

  test("may be remote", async () => {
    const remote = (name: string, options = {}) =>
      defineRemoteAgent({ name, card: `${fleet.url}/a2a/dunning`, ...options });
    const typed = remote("typed", { accepts: Invoice, returns: Paid });
    const other = await startTestFleet({ agents: [typed, remote("bare"), remote("wrong", { returns: z.int() })] });
    onTestFinished(() => other.stop());
    const send = (agent: string, data: unknown = INVOICE) => other.client.submit({ agent, data, wait: true });
    expect(await send("typed")).toMatchObject({ text: '{"paid":true}', data: { paid: true }, artifacts: [] });
    await expect(send("typed", {})).rejects.toMatchObject(refusal(/data\.invoice/));
    expect((await send("bare")).artifacts).toEqual([{ name: "data", data: { paid: true } }]);
    expect((await send("wrong")).error?.code).toBe("invalid_result");
  });
});

describe.for(bindings)("A2A on %s", (binding) => {
  const sends = (data: unknown, configuration?: object) => says("", { parts: [{ data }] }, configuration);
  const result = { artifactId: "data", parts: [{ data: { paid: true } }] };

  test("takes and gives a data part, in a send, a read, a stream and a push", async () => {
    const a2a = await officialClient(fleet.url, "dunning", binding);
    const hook = receiver.endpoint();
    const task = await a2a.send(sends(INVOICE, { taskPushNotificationConfig: { url: hook.url } }));
    expect(task.artifacts).toMatchObject([{ artifactId: "answer", parts: [{ text: '{"paid":true}' }] }, result]);
    expect(await a2a.get(task.id)).toEqual(task);
    expect((await a2a.stream(sends(INVOICE)).ended).at(-2).artifactUpdate.artifact).toMatchObject(result);
    const pushed = () => hook.posts.flatMap(({ body }) => body.artifacts ?? body.artifactUpdate?.artifact ?? []);
    await expect.poll(pushed).toMatchObject([{ artifactId: "answer" }, result]);
  });

  test("refuses data that does not fit, by its field", async () => {
    const a2a = await officialClient(fleet.url, "dunning", binding);
    await expect(a2a.send(sends({ invoice: 7 }))).rejects.toThrow(/data\.invoice/);
    await expect(a2a.stream(sends({ invoice: 7 })).ended).rejects.toThrow(/data\.invoice/);
  });
});

test("the schemas are on the card and in the list of agents", async () => {
  const typing = { accepts: { required: ["invoice"] }, needsData: true, returns: { required: ["paid"] } };
  expect((await client.agents()).find(({ name }) => name === "dunning")).toMatchObject(typing);
  const cardOf = async (name: string) => (await fetch(`${fleet.url}/a2a/${name}/.well-known/agent-card.json`)).json();
  expect((await cardOf("dunning")).capabilities.extensions).toMatchObject([{ params: typing }]);
  expect((await cardOf("plain")).capabilities).not.toHaveProperty("extensions");
});

test("a deploy that narrows `accepts` holds a waiting task, and a repeat of its request still finds it", async () => {
  const { deploy, settings: own } = await site();
  const asking = (accepts: z.ZodType) =>
    defineAgent({ ...about, name: "asking", accepts, run: async (ctx) => (await ctx.ask("Sure?")).text });
  const [wide, narrow] = [asking(z.object({})), asking(Invoice)];
  const request = [{ data: { id: 7 }, wait: true }, { idempotencyKey: "seven" }] as const;
  const task = await (await deploy(wide)).submit(...request);

  const log = createLog("silent");
  const db = createPool(own.databaseUrl, log, 2);
  onTestFinished(() => db.end());
  const report = await checkTasks([narrow], { db, settings: own, log, build: "next" });
  expect(report.incompatible).toMatchObject([{ taskId: task.id, message: expect.stringContaining("data.invoice") }]);

  const next = await deploy(narrow);
  expect((await next.submit(...request)).id).toBe(task.id);
  await next.answer(task.id, "Yes");
  expect((await held(next, task.id)).error?.code).toBe("invalid_data");
  expect((await ended(await deploy(wide), task.id)).text).toBe("Yes");
});
