import { ToolMessage } from "@langchain/core/messages";
import {
  DynamicStructuredTool,
  StructuredTool,
  tool,
  type StructuredToolInterface,
  type ToolRuntime,
} from "@langchain/core/tools";
import {
  Annotation,
  Command,
  interrupt,
  isCommand,
  Send,
  START,
  StateGraph,
  task as graphTask,
} from "@langchain/langgraph";
import { loadMcpTools } from "@langchain/mcp-adapters";
import { Client, InMemoryTransport } from "@modelcontextprotocol/client";
import {
  createAgent,
  createMiddleware,
  humanInTheLoopMiddleware,
  toolRetryMiddleware,
  type AgentMiddleware,
} from "langchain";
import { afterAll, describe, expect, it } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { flattenConfig } from "../../../apps/launcher/config/flatten-config.ts";
import { adoptTool, defineAgent, idempotencyKey, ToolError, type AdoptOptions } from "../../../sdk/index.ts";
import { shopServer } from "../../peers/shop-server.js";
import { ended, eventsOf, gate, pendingApprovals } from "../../support/notes.ts";
import { startScriptedOpenAi } from "../../support/scripted-openai.ts";
import { answersTo, startRig } from "./rig.ts";

const EXTERNAL = { kind: "external" } as const;
const GUARDED = { kind: "external", approval: true } as const;
const To = z.object({ to: z.string() });
const MATCH = { matches: true, differences: [] };

/** A tool that notes each address as it begins. */
function mailer(options: AdoptOptions<{ to: string }>, then?: (count: number, config: ToolRuntime) => unknown) {
  const sent: string[] = [];
  const send = async ({ to }: { to: string }, config: ToolRuntime) => {
    const count = sent.push(to);
    return (await then?.(count, config)) ?? `sent to ${to}`;
  };
  return { sent, mail: adoptTool(tool(send, { name: "mail", schema: To }), options) };
}
const subgraphOf = (mail: ReturnType<typeof mailer>["mail"], options = {}) =>
  new StateGraph(Annotation.Root({ to: Annotation<string> }))
    .addNode("send", async ({ to }) => ({ to: await mail.invoke({ to }) }), options)
    .addEdge(START, "send")
    .compile();
const fails = () => Promise.reject(new Error("The line dropped"));

const model = await startScriptedOpenAi();
const chat = mailer({ kind: "external", approval: { when: ({ to }) => to === "boss" } }, (_, runtime) => {
  const { messages } = runtime.state as { messages: unknown[] };
  const content = `${messages.length} messages in ${runtime.configurable?.thread_id}`;
  return new Command({ update: { messages: [new ToolMessage({ content, tool_call_id: runtime.toolCallId })] } });
});
const reviewed = mailer(GUARDED);
const twice = createMiddleware({
  name: "twice",
  async wrapToolCall(request, handler) {
    await handler(request);
    return handler(request);
  },
});
const repeated = mailer(EXTERNAL, (count) => (count === 1 ? Promise.reject(new ToolError("Busy")) : undefined));
const chatOf = (name: string, options: { tools: StructuredToolInterface[]; middleware: AgentMiddleware[] }) =>
  defineAgent({
    name,
    description: name,
    model: { name: "openai:m", baseUrl: model.url, apiKey: "k" },
    graph: (kit) => createAgent({ ...options, model: kit.model }),
  });
const rig = await startRig(model, [
  chatOf("chat", { tools: [chat.mail], middleware: [toolRetryMiddleware()] }),
  chatOf("repeating", { tools: [repeated.mail], middleware: [twice, toolRetryMiddleware({ initialDelayMs: 1 })] }),
  chatOf("reviewed", {
    tools: [reviewed.mail],
    middleware: [humanInTheLoopMiddleware({ interruptOn: { mail: true } })],
  }),
]);
const { client, run, submit, approvalOf, valueOf, replayed } = rig;
afterAll(() => Promise.all([rig.stop(), model.stop()]));

async function answer(task: { id: string }, question: string, text: string) {
  expect(await client.wait(task.id)).toMatchObject({ state: "input-required", text: question });
  await client.answer(task.id, { text });
}

async function answerInCapitals({ id }: { id: string }) {
  await client.answer(id, { text: (await client.wait(id)).text![0]!.toUpperCase() });
}

describe("outside a fleet", () => {
  it("is the same tool, and just runs", async () => {
    class Counter extends StructuredTool {
      name = "count";
      description = "Counts";
      schema = z.object({});
      override returnDirect = true;
      #count = 0;
      _call = async () => `${++this.#count} ${idempotencyKey().length}`;
    }
    const counter = adoptTool(new Counter(), EXTERNAL);
    expect(counter).toBeInstanceOf(Counter);
    expect([counter.name, counter.description, counter.returnDirect]).toEqual(["count", "Counts", true]);
    expect([await counter.invoke({}), ...(await counter.batch([{}]))]).toEqual(["1 36", "2 36"]);
  });

  it("refuses a call that has an approval, by any way in", async () => {
    const { mail, sent } = mailer(GUARDED);
    await expect(mail.invoke({ to: "a" })).rejects.toThrow("only a fleet can ask for");
    await expect(mail.withConfig({}).stream({ to: "a" })).rejects.toThrow("only a fleet can ask for");
    expect(sent).toEqual([]);
  });

  it("names a mistake in what it is given", () => {
    const { mail } = mailer(EXTERNAL);
    expect(() => adoptTool(mail, { kind: "write" } as never)).toThrow('adoptTool(mail): kind must be "read" or');
    expect(() => adoptTool(mail, { ...EXTERNAL, aproval: true } as never)).toThrow('no option "aproval"');
    expect(() => flattenConfig({ tools: [mail] })).toThrow('tools["mail"] is a LangChain tool');
    expect(() => adoptTool([mail] as never, EXTERNAL)).toThrow("adopt each of its tools");
  });
});

describe("in createAgent", () => {
  it("runs each call of a message once, holds one for an edit, and replays", async () => {
    const calls = ["ann", "ann", "boss"].map((to) => ({ name: "mail", arguments: { to } }));
    model.script([{ calls }, "Done."]);
    const task = await client.submit({ agent: "chat", text: "Mail them" });
    const { id } = await approvalOf(task);
    expect(chat.sent).toEqual(["ann", "ann"]);
    await expect(client.approve(id, { arguments: { to: 7 } })).rejects.toThrow("does not fit the tool mail");
    await expect(client.approve(id, { arguments: { to: "a", cc: "b" } })).rejects.toThrow('takes no "cc"');
    await client.approve(id, { arguments: { to: "deputy" }, comment: "She is away" });

    expect(await ended(client, task.id)).toMatchObject({ text: "Done.", usage: { toolCalls: 3 } });
    const seen = `2 messages in ${task.contextId}`;
    expect(model.requests[1]!.results).toEqual([seen, seen, expect.stringMatching(/"deputy"[^]*2 messages[^]*away/)]);
    const types = (await eventsOf(client, task.id)).map(({ type }) => type).filter((type) => type.startsWith("tool_"));
    expect(types.toSorted()).toEqual([...Array(3).fill("tool_end"), ...Array(3).fill("tool_start")]);
    expect(await replayed(task)).toMatchObject(MATCH);
    expect(chat.sent).toEqual(["ann", "ann", "deputy"]);
  });

  it("makes a call again for middleware after a ToolError, but not once it is done", async () => {
    model.script([{ calls: [{ name: "mail", arguments: { to: "a" } }] }, "Done."]);
    const { id } = await client.submit({ agent: "repeating", text: "Mail" });
    expect(await client.wait(id)).toMatchObject({ text: "Done." });
    expect([model.requests[1]!.results, repeated.sent]).toEqual([["sent to a"], ["a", "a"]]);
  });

  it("asks only once about a call that a review has approved", async () => {
    model.script([{ calls: [{ name: "mail", arguments: { to: "a" } }] }, "Done."]);
    const task = await client.submit({ agent: "reviewed", text: "Mail" });
    await client.approve((await approvalOf(task)).id);
    expect([(await client.wait(task.id)).text, reviewed.sent]).toEqual(["Done.", ["a"]]);
  });

  it("tells the model of a refusal, which retrying middleware does not ask again", async () => {
    model.script([{ calls: [{ name: "mail", arguments: { to: "boss" } }] }, "Not sent."]);
    const task = await client.submit({ agent: "chat", text: "Mail her" });
    await client.reject((await approvalOf(task)).id, { comment: "No" });
    expect(await client.wait(task.id)).toMatchObject({ text: "Not sent." });
    expect(model.requests[1]!.results).toEqual([expect.stringContaining("A person refused this call")]);
  });
});

it("gives a tool that is made in its node that node's config, context, writer and store", async () => {
  let saved = 0;
  const task = await submit(async (config) => {
    const save = async ({ to }: { to: string }, runtime: ToolRuntime) => {
      runtime.writer?.({ saving: to });
      await config.store!.put(["memories"], idempotencyKey(), { to });
      saved = (await config.store!.search(["memories"])).length;
      return [runtime.configurable?.thread_id, runtime.context === config.context];
    };
    const adopted = adoptTool(tool(save, { name: "save", schema: To }), EXTERNAL);
    const results = [await adopted.invoke({ to: "a" }, config), await adopted.invoke({ to: "b" }, config)];
    return [results, interrupt("?")];
  });
  await answer(task, "?", "!");
  const result = [task.contextId, true];
  expect(await valueOf(task)).toEqual([[result, result], "!"]);
  expect(saved).toBe(2);
  expect((await eventsOf(client, task.id)).filter(({ type }) => type === "progress")).toHaveLength(2);
  expect(await replayed(task)).toMatchObject({ differences: [] });
});

it("lets a tool call a model and ask through the context, and does neither twice", async () => {
  model.script(["Monday"]);
  const task = await submit(async (_, { context, model: own }) => {
    const { mail } = mailer(EXTERNAL, async () => {
      const { text: stamp } = await own.invoke("Which day?");
      return `${stamp}: ${(await context().ask("Really?")).text}`;
    });
    return [await mail.invoke({ to: "a" }), interrupt("More?")];
  });
  await answer(task, "Really?", "Yes");
  await answer(task, "More?", "No");
  expect([await valueOf(task), model.requests.length]).toEqual([["Monday: Yes", "No"], 1]);
  expect(await replayed(task)).toMatchObject(MATCH);
});

describe("arguments", () => {
  const echo = (input: unknown) => JSON.stringify(input);
  const json = { type: "object" as const, properties: { n: { type: "number" as const } }, required: ["n"] };
  const zod3 = z3.object({ n: z3.number().transform((n) => n * 2) });
  const zod4 = z.object({ n: z.number(), unit: z.string().default("kg") });

  it.each([
    ["zod 3", tool(echo, { name: "t", schema: zod3 }), { n: 1 }, { n: 2 }, { n: 4 }],
    ["zod 4", tool(echo, { name: "t", schema: zod4 }), { n: 1 }, { n: 2 }, { n: 2, unit: "kg" }],
    ["JSON Schema", tool(echo, { name: "t", schema: json }), { n: 1 }, { n: 2 }, { n: 2 }],
    ["a string", tool(echo, { name: "t" }), "one", { input: "two" }, "two"],
  ])("of %s can be edited, within their schema", async (_, own: StructuredToolInterface, given, edit, received) => {
    const task = await submit(() => adoptTool(own, GUARDED).invoke(given));
    const approval = await approvalOf(task);
    expect(approval.arguments).toEqual(typeof given === "string" ? { input: given } : given);
    const misfit = { [Object.keys(edit)[0]!]: true };
    await expect(client.approve(approval.id, { arguments: misfit })).rejects.toThrow("does not fit");
    await client.approve(approval.id, { arguments: edit });
    expect(JSON.parse(await valueOf(task))).toEqual(received);
  });

  it("that do not fit reach neither a person nor the ledger", async () => {
    const { mail } = mailer(GUARDED);
    const [text] = await valueOf(await run(() => answersTo([mail, { to: 1 }])));
    expect(text).toMatch(/failed: .*did not match expected schema[^]*at to/);
  });

  it("that are edited against a refinement do not run", async () => {
    const schema = To.refine(({ to }) => to !== "all", "Too many");
    const task = await submit(() => answersTo([adoptTool(tool(fails, { name: "t", schema }), GUARDED), { to: "a" }]));
    await client.approve((await approvalOf(task)).id, { arguments: { to: "all" } });
    expect(await valueOf(task)).toEqual([expect.stringMatching(/as approved are invalid[^]*Too many/)]);
  });
});

describe("a result", () => {
  const blocks = [{ type: "text", text: "Hi" }];
  const message = () => new ToolMessage({ content: "No", status: "error", tool_call_id: "1", artifact: {} });
  const call = { type: "tool_call", name: "t", args: {}, id: "1" } as const;

  it.each<[string, () => unknown, object, object?]>([
    ["a string", () => "Hi", {}],
    ["nothing", () => undefined, {}],
    ["an array", () => [1, { two: new Set([2]), at: new Date(0) }], {}],
    ["content blocks", () => blocks, call],
    ["content and an artifact", () => ["Hi", new Map([[1, 2]])], call, { responseFormat: "content_and_artifact" }],
    ["a message", message, call],
    ["a command", () => new Command({ update: { messages: [message()] }, goto: [new Send("a", 1)], graph: "g" }), call],
    ["too large for the ledger", () => "x".repeat(1_100_000), {}],
  ])("that is %s comes back the same when its node runs again", async (_, make, input, fields = {}) => {
    let runs = 0;
    const results: unknown[] = [];
    const task = await submit(async () => {
      const own = new DynamicStructuredTool({
        name: "t",
        description: "",
        schema: z.object({}),
        func: async () => (runs++, make()),
        ...fields,
      });
      results.push(await adoptTool(own, EXTERNAL).invoke(input));
      interrupt("Go on?");
    });
    await answer(task, "Go on?", "Yes");
    await valueOf(task);
    // A message also keeps its constructor's arguments, which are no part of what it says.
    const fieldsOf = (value: unknown): unknown => {
      if (ToolMessage.isInstance(value)) return Object.entries(value).filter(([name]) => name !== "lc_kwargs");
      if (!isCommand(value)) return value;
      const { messages } = value.update as { messages: unknown[] };
      return [value.graph, value.goto, [value.goto].flat()[0] instanceof Send, messages.map(fieldsOf)];
    };
    const [first, second] = results;
    expect([runs, results.length, Object(second).constructor]).toEqual([1, 2, Object(first).constructor]);
    expect(fieldsOf(second)).toEqual(fieldsOf(first));
  });

  it("of a read is kept, as is its error, with its class", async () => {
    const { mail, sent } = mailer({ kind: "read" }, (count) =>
      count > 1 ? Promise.reject(new RangeError("No")) : "a",
    );
    const task = await submit(async () => {
      const first = await mail.invoke({ to: "a" });
      return [first, await mail.invoke({ to: "a" }).catch((error) => error instanceof RangeError), interrupt("?")];
    });
    await answer(task, "?", "!");
    expect(await valueOf(task)).toEqual(["a", true, "!"]);
    expect(await replayed(task)).toMatchObject(MATCH);
    expect(sent).toHaveLength(2);
  });

  it("of a read waits for its approval", async () => {
    const { mail, sent } = mailer({ kind: "read", approval: { summary: ({ to }) => `Look up ${to}` } });
    const task = await submit(() => mail.invoke({ to: "a" }));
    const { id, summary } = await approvalOf(task);
    expect([summary, sent]).toEqual(["Look up a", []]);
    await client.approve(id);
    expect(await valueOf(task)).toBe("sent to a");
  });
});

describe("an outcome", () => {
  it.each([
    ["approve", "sent to a", 2],
    ["resolve", "It arrived", 1],
    ["reject", expect.stringContaining("must not be called again"), 1],
  ] as const)("that is unknown follows the decision to %s", async (decision, text, runs) => {
    const { mail, sent } = mailer(EXTERNAL, (count) => (count === 1 ? fails() : undefined));
    const task = await submit(() => answersTo([mail, { to: "a" }]));
    const approval = await approvalOf(task);
    expect(approval).toMatchObject({ kind: "outcome", summary: "mail may have taken effect: The line dropped" });
    await (decision === "resolve" ? client.resolve(approval.id, "It arrived") : client[decision](approval.id));
    expect(await valueOf(task)).toEqual([text]);
    expect(await replayed(task)).toMatchObject(MATCH);
    expect(sent).toHaveLength(runs);
  });

  it("that is unknown is repeated under one key if the tool is idempotent", async () => {
    const keys: string[] = [];
    const { mail } = mailer({ ...EXTERNAL, idempotent: true }, (count) => {
      keys.push(idempotencyKey());
      return count === 1 ? fails() : undefined;
    });
    await valueOf(await run(async () => [await mail.invoke({ to: "a" }), await mail.invoke({ to: "a" })]));
    expect(keys).toEqual([keys[0], keys[0], expect.not.stringContaining(keys[0]!)]);
  });

  it("is a failure after a ToolError, and a later call after one with retry", async () => {
    const { mail, sent } = mailer(EXTERNAL, (count) => Promise.reject(new ToolError("Full", { retry: count === 1 })));
    expect(await valueOf(await run(() => answersTo([mail, { to: "a" }])))).toEqual([expect.stringContaining("Full")]);
    expect(sent).toHaveLength(2);
  });

  it("that is done is not repeated by a node's retry, nor by the task's", async () => {
    const inner = mailer(EXTERNAL);
    const { mail, sent } = mailer(EXTERNAL, () => inner.mail.invoke({ to: "b" }));
    const errors = ["Broken", "Again"];
    const task = await run(async () => {
      const result = await mail.invoke({ to: "a" });
      if (errors.length > 0) throw new Error(errors.pop());
      return result;
    });
    expect(task.error).toMatchObject({ message: "Broken" });
    expect([await valueOf(await client.retry(task.id)), sent, inner.sent]).toEqual(["sent to b", ["a"], ["b"]]);
  });

  it("is waited for by a node's retry that begins while the call runs", async () => {
    const retried = gate();
    const { mail, sent } = mailer(EXTERNAL, () => retried.pass());
    let tries = 0;
    const task = await submit(async () => {
      const sending = mail.invoke({ to: "a" });
      if (++tries > 1) return (retried.open(), sending);
      return Promise.all([sending, retried.reached.then(() => Promise.reject(new Error("Again")))]);
    });
    expect([await valueOf(task), sent]).toEqual(["sent to a", ["a"]]);
  });

  it("is unknown after its node's timeout, and the node's retry does not repeat it", async () => {
    const { mail, sent } = mailer(EXTERNAL, () => gate().pass());
    const retryPolicy = { initialInterval: 1, jitter: false, logWarning: false };
    const subgraph = subgraphOf(mail, { timeout: 2_000, retryPolicy });
    const task = await submit(() => subgraph.invoke({ to: "a" }));
    await client.resolve((await approvalOf(task)).id, "It arrived");
    expect([await valueOf(task), sent]).toEqual([{ to: "It arrived" }, ["a"]]);
  });

  it("fails after five tries that throw if the tool is idempotent, and says that it may have acted", async () => {
    const { mail, sent } = mailer({ ...EXTERNAL, idempotent: true }, fails);
    const task = await run(() => answersTo([mail, { to: "a" }]));
    expect(await valueOf(task)).toEqual(["failed: Error: The line dropped. The call may have taken effect"]);
    expect(await replayed(task)).toMatchObject(MATCH);
    expect(sent).toHaveLength(5);
  });

  it("is not repeated with other arguments", async () => {
    const { mail, sent } = mailer(EXTERNAL);
    const task = await submit(async () => [await mail.invoke({ to: String(Math.random()) }), interrupt("?")]);
    await answer(task, "?", "!");
    expect([(await ended(client, task.id)).error?.code, sent.length]).toEqual(["replay_diverged", 1]);
  });

  it("goes to a person if its task is canceled, and the tool is told", async () => {
    const [running, aborted] = [gate(), gate()];
    const { mail } = mailer(
      EXTERNAL,
      (_, { signal }) => (signal?.addEventListener("abort", aborted.open), running.pass()),
    );
    const { id } = await submit(() => mail.invoke({ to: "a" }));
    await running.reached;
    await client.cancel(id);
    await aborted.pass();
    await expect
      .poll(() => pendingApprovals(client, id))
      .toMatchObject([{ summary: "mail may have taken effect: Its task ended during the call" }]);
  });

  it("is unknown if its caller's own signal cuts it off", async () => {
    const controller = new AbortController();
    const { mail } = mailer(EXTERNAL, () => (controller.abort(), gate().pass()));
    const task = await submit(() => mail.invoke({ to: "a" }, { signal: controller.signal }));
    expect(await approvalOf(task)).toMatchObject({ kind: "outcome" });
  });

  it("counts against the budget", async () => {
    const { mail, sent } = mailer(EXTERNAL);
    const task = await run(async () => {
      for (;;) await mail.invoke({ to: "a" });
    });
    expect([task.error?.code, sent.length]).toEqual(["budget_exceeded", 20]);
  });
});

describe("a tool's own code", () => {
  const asker = (name: string, options: AdoptOptions = EXTERNAL) => {
    const acted: string[] = [];
    const ask = () => (acted.push(String(interrupt(`${name}?`))), `${name}: ${acted.at(-1)}`);
    return { acted, tool: adoptTool(tool(ask, { name, schema: z.object({}) }), options) };
  };

  it.each([EXTERNAL, { kind: "read" } as const])(
    "may interrupt, and each question gets its own answer",
    async (kind) => {
      const [a, b] = [asker("a", kind), asker("b", kind)];
      const task = await submit(async () => [await answersTo([a.tool, {}], [b.tool, {}]), interrupt("c?")]);
      for (const _ of ["a", "b", "c"]) await answerInCapitals(task);
      expect(await valueOf(task)).toEqual([["a: A", "b: B"], "C"]);
      expect((await eventsOf(client, task.id)).filter(({ type }) => type === "tool_start")).toHaveLength(2);
      expect(await replayed(task)).toMatchObject(MATCH);
      expect([a.acted, b.acted]).toEqual([["A"], ["B"]]);
    },
  );

  it("is not given the answer of a tool that asked while it waited for its approval", async () => {
    const [a, b] = [asker("a", GUARDED), asker("b")];
    const task = await submit(async () => [await answersTo([a.tool, {}], [b.tool, {}]), interrupt("c?")]);
    await client.wait(task.id);
    await client.answer(task.id, { text: "B" });
    await client.approve((await approvalOf(task)).id);
    for (const _ of ["a", "c"]) await answerInCapitals(task);
    expect(await valueOf(task)).toEqual([["a: A", "b: B"], "C"]);
  });

  it("goes on to its end when a call beside it interrupts", async () => {
    const asked = gate();
    const inner = mailer(EXTERNAL);
    const { mail, sent } = mailer(EXTERNAL, async () => {
      await asked.pass();
      await rig.query("select");
      return inner.mail.invoke({ to: "b" });
    });
    const ask = tool(async () => (await asked.reached, asked.open(), interrupt("?")), { name: "ask", schema: To });
    const task = await submit(() => answersTo([mail, { to: "a" }], [ask, { to: "" }]));
    await answer(task, "?", "!");
    expect([await valueOf(task), sent, inner.sent]).toEqual([["sent to b", "!"], ["a"], ["b"]]);
  });

  it("goes on to its end when a subgraph beside it waits for an approval", async () => {
    const paused = gate();
    const [guarded, inner] = [mailer(GUARDED), mailer(EXTERNAL)];
    const subgraph = subgraphOf(guarded.mail);
    const { mail, sent } = mailer(EXTERNAL, () => paused.pass().then(() => inner.mail.invoke({ to: "c" })));
    const task = await submit(() =>
      Promise.all([mail.invoke({ to: "a" }), subgraph.invoke({ to: "b" }).finally(paused.open)]),
    );
    await client.approve((await approvalOf(task)).id);
    expect([await valueOf(task), sent, inner.sent]).toEqual([["sent to c", { to: "sent to b" }], ["a"], ["c"]]);
  });

  it("may run a subgraph and a task, whose results no later one is given", async () => {
    const inner = mailer(GUARDED);
    const subgraph = subgraphOf(inner.mail);
    const shout = graphTask("shout", (text: string) => text.toUpperCase());
    const work = async ({ to }: { to: string }) => shout((await subgraph.invoke({ to })).to);
    const outer = adoptTool(tool(work, { name: "outer", schema: To }), EXTERNAL);
    const task = await submit(async () => [
      await outer.invoke({ to: "a" }),
      await outer.invoke({ to: "b" }),
      await work({ to: "c" }),
    ]);
    for (const to of ["a", "b", "c"]) {
      const approval = await approvalOf(task);
      expect(approval).toMatchObject({ kind: "call", arguments: { to } });
      await client.approve(approval.id);
    }
    expect(await valueOf(task)).toEqual(["SENT TO A", "SENT TO B", "SENT TO C"]);
    expect(await replayed(task)).toMatchObject(MATCH);
    expect(inner.sent).toEqual(["a", "b", "c"]);
  });

  it.each(["approve", "resolve"])("does not repeat an effect inside it after the decision to %s", async (decision) => {
    const inner = mailer(EXTERNAL);
    const { mail } = mailer(EXTERNAL, async (count) => {
      const result = await inner.mail.invoke({ to: "b" });
      return count === 1 ? fails() : result;
    });
    const task = await submit(() => mail.invoke({ to: "a" }));
    const { id } = await approvalOf(task);
    await (decision === "approve" ? client.approve(id) : client.resolve(id, "sent to b"));
    expect([await valueOf(task), inner.sent]).toEqual(["sent to b", ["b"]]);
  });

  it("may be an MCP server's, whose own refusal is a failure", async () => {
    const orders: string[] = [];
    const [near, far] = InMemoryTransport.createLinkedPair();
    const mcp = new Client({ name: "test", version: "1" });
    await Promise.all([shopServer((item: string) => orders.push(item)).connect(far), mcp.connect(near)]);
    const [price, order] = (await loadMcpTools("shop", mcp)).map((each) => adoptTool(each, EXTERNAL));
    const task = await submit(async () => [
      await answersTo([order!, { item: "tea" }], [price!, { item: "unicorn" }]),
      await price!.invoke({ item: "unicorn" }).catch(({ name }) => name),
      interrupt("?"),
    ]);
    await answer(task, "?", "!");
    expect(await valueOf(task)).toEqual([
      ["Ordered tea", expect.stringMatching(/failed.*unicorns/)],
      "ToolException",
      "!",
    ]);
    expect(orders).toEqual(["tea"]);
    await mcp.close();
  });
});

it("gives an MCP client no way to an adopted tool", async () => {
  const { mail } = mailer(GUARDED);
  const { id: taskId } = await run(() => mail.invoke({ to: "a" }));
  const adopted = { name: "mail", kind: "external", idempotent: false, tryId: taskId };
  const call = async (name: string, _meta?: object) => {
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, _meta } });
    const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
    return (await fetch(rig.toolsUrl, { method: "POST", headers, body })).text();
  };
  const asWorker = { "taskfleet/call": { taskId, lease: 1, key: "k", adopted } };
  expect(await call("taskfleet/adopted", asWorker)).toContain("Only a worker may call");
  for (const name of ["taskfleet/adopted", "mail"]) expect(await call(name)).toContain("has no tool named");
});
