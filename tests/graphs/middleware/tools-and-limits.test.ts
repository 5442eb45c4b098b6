import { randomUUID } from "node:crypto";
import { ToolMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { createReactAgent } from "@langchain/langgraph/prebuilt";
import { createDeepAgent } from "deepagents";
import {
  autoModeMiddleware,
  ClearToolUsesEdit,
  contextEditingMiddleware,
  createAgent,
  createMiddleware,
  modelCallLimitMiddleware,
  todoListMiddleware,
  toolCallLimitMiddleware,
  toolEmulatorMiddleware,
  toolErrorMiddleware,
  toolRetryMiddleware,
  type AgentMiddleware,
} from "langchain";
import { afterAll, beforeEach, describe, expect, it } from "vitest";
import { z } from "zod";
import { startFleet } from "../../../apps/launcher/testing.ts";
import type { Task } from "../../../sdk/client/index.ts";
import { defineAgent, defineTool, ToolError } from "../../../sdk/index.ts";
import { note, notesConfig, streamedAnswer } from "../../support/notes.ts";
import { call, calling, startRig } from "./rig.ts";

const { model, mail, mailed, about, agentWith } = await startRig();

/** How often the tools that fail have been run with each text. One fails as many times as its text is long. */
const tries = new Map<string, number>();
function failFirst(text: string): void {
  tries.set(text, (tries.get(text) ?? 0) + 1);
  if (tries.get(text)! <= text.length) throw new ToolError("Not now", { code: "busy" });
}
const flakyWrite = defineTool({
  ...note,
  name: "flaky_write",
  async run(input, context) {
    const written = await note.run(input, context);
    failFirst(input.text);
    return written;
  },
});
const plain = { description: "Fails at first", input: note.input, output: z.object({}) };
const flakyRead = defineTool({ ...plain, name: "flaky_read", kind: "read", run: ({ text }) => (failFirst(text), {}) });
const flakyPost = defineTool({
  ...plain,
  name: "flaky_post",
  kind: "external",
  run: ({ text }) => (failFirst(text), {}),
});
const garbled = defineTool({
  ...plain,
  name: "garbled",
  kind: "external",
  run: ({ text }) => (tries.set(text, (tries.get(text) ?? 0) + 1), "no object" as never),
});
const flakyOwn = tool(({ text }) => (failFirst(text), "{}"), { name: "flaky_own", schema: note.input });
const tools = [flakyWrite, flakyRead, flakyPost, garbled];
const FLAKY = ["flaky_write", "flaky_read", "flaky_post", "flaky_own"];

const withAll = (name: string, middleware: AgentMiddleware[], version?: "v1") => ({
  ...agentWith(name, middleware, { tools, own: [flakyOwn as never], version }),
  attempts: 1,
});
const retry = (options = {}) => toolRetryMiddleware({ maxRetries: 2, initialDelayMs: 1, jitter: false, ...options });
const wrapping = (wrapToolCall: NonNullable<AgentMiddleware["wrapToolCall"]>) =>
  createMiddleware({ name: "own", wrapToolCall });
const passing = wrapping((request, handler) => handler(request));
const catching = wrapping(async (request, handler) => {
  try {
    return await handler(request);
  } catch (error) {
    return new ToolMessage({ content: `Caught ${String(error)}`, tool_call_id: request.toolCall.id! });
  }
});
const rewrapping = wrapping(async (request, handler) => {
  try {
    return await handler(request);
  } catch (error) {
    throw new Error(`The tool broke: ${String(error)}`, { cause: error });
  }
});
const classifier = {
  invoke: async ({ state }: { state: unknown }) => ({
    nouls: {
      is_risky: { noul: JSON.stringify((state as { tool_call: unknown }).tool_call).includes("risky") ? 1 : 0 },
    },
  }),
};
const failureCode = (state: { messages: unknown[] }) =>
  state.messages
    .flatMap((message) => (ToolMessage.isInstance(message) ? `${message.artifact?.code}: ${message.text}` : []))
    .join();

const agents = [
  withAll("retry", [retry()]),
  withAll("retry-v1", [retry()], "v1"),
  withAll("retry-error", [retry({ onFailure: "error" })]),
  withAll("retry-other", [retry({ tools: ["mail"] })]),
  withAll("error", [toolErrorMiddleware({ onError: (error) => `Handled ${(error as Error).message}` })]),
  withAll("error-unhandled", [toolErrorMiddleware({ onError: () => undefined })]),
  withAll("catching", [catching]),
  withAll("rewrapping", [rewrapping]),
  withAll("twice", [wrapping(async (request, handler) => (await handler(request), handler(request)))]),
  withAll(
    "shouting",
    [
      wrapping(({ toolCall, ...request }, handler) =>
        handler({ ...request, toolCall: { ...toolCall, args: { text: String(toolCall.args.text).toUpperCase() } } }),
      ),
    ],
    "v1",
  ),
  ...Object.entries({ bare: [], passing: [passing] }).map(([name, middleware]) =>
    defineAgent({
      ...about(name, tools),
      graph: (kit) => createAgent({ model: kit.model, tools: kit.tools, middleware }),
      output: failureCode,
    }),
  ),
  defineAgent({
    ...about("prebuilt", tools),
    graph: (kit) => createReactAgent({ llm: kit.model, tools: kit.tools }),
    output: failureCode,
  }),
  defineAgent({
    ...about("deep", tools),
    graph: (kit) => createDeepAgent({ model: kit.model, tools: kit.tools, middleware: [catching] }),
  }),
  agentWith("tool-run", [toolCallLimitMiddleware({ runLimit: 2 })]),
  agentWith("tool-thread", [toolCallLimitMiddleware({ threadLimit: 2 })]),
  agentWith("tool-error", [toolCallLimitMiddleware({ runLimit: 1, exitBehavior: "error" })]),
  agentWith("tool-end", [toolCallLimitMiddleware({ toolName: "mail", runLimit: 1, exitBehavior: "end" })]),
  agentWith("model-run", [modelCallLimitMiddleware({ runLimit: 2 })]),
  agentWith("model-thread", [modelCallLimitMiddleware({ threadLimit: 3 })]),
  agentWith("model-error", [modelCallLimitMiddleware({ runLimit: 2, exitBehavior: "error" })]),
  defineAgent({
    ...about("todos"),
    graph: (kit) => createAgent({ model: kit.model, tools: [...kit.tools, mail], middleware: [todoListMiddleware()] }),
    output: ({ todos }) => JSON.stringify(todos),
  }),
  agentWith("emulator", [toolEmulatorMiddleware({ tools: ["guarded_note", "mail"] })]),
  agentWith("auto", [autoModeMiddleware({ tools: ["note", "mail"], classifier: classifier as never })]),
  agentWith("editing", [
    contextEditingMiddleware({ edits: [new ClearToolUsesEdit({ trigger: { tokens: 1 }, keep: { messages: 1 } })] }),
  ]),
];
const fleet = await startFleet({ agents, include: [notesConfig] }, { env: { TASKFLEET_LOG_LEVEL: "silent" } });
afterAll(() => Promise.all([fleet.stop(), model.stop()]));
beforeEach(() => (mailed.splice(0), tries.clear()));

const on = (name: string, text: string) => call(name, { text });
const mailTo = (to: string) => call("mail", { to });
const notes = async ({ id }: Task) =>
  (await fleet.db.query<{ text: string }>("select text from notes where task_id = $1 order by text", [id])).rows.map(
    ({ text }) => text,
  );

describe("toolRetryMiddleware", () => {
  it.each(FLAKY)("tries %s again until it works", async (name) => {
    const task = await fleet.ask(calling(on(name, "xx")), { agent: "retry" });
    expect([task.text?.[0], tries.get("xx")]).toEqual(["{", 3]);
    expect(await notes(task)).toEqual(name === "flaky_write" ? ["xx"] : []);
  });

  it.each(FLAKY)("tells the model when %s has used its tries, or ends the task if it is to", async (name) => {
    const told = await fleet.ask(calling(on(name, "xxx")), { agent: "retry" });
    expect(told.text).toBe(`Tool '${name}' failed after 3 attempts with ToolError`);
    const failed = await fleet.ask(calling(on(name, "yyy")), { agent: "retry-error" });
    expect([failed.error, tries.get("yyy")]).toEqual([{ code: "busy", message: "Not now" }, 3]);
  });

  it("keeps apart the tries of calls that share a node, and repeats none after a pause", async () => {
    const calls = [on("flaky_write", "x"), on("flaky_write", "yy"), on("guarded_note", "z")];
    const task = await fleet.approve(await fleet.ask(calling(calls), { agent: "retry-v1" }));
    expect([task.state, await notes(task), tries.get("x"), tries.get("yy")]).toEqual([
      "completed",
      ["x", "yy", "z"],
      2,
      3,
    ]);
  });

  it("leaves to the model a call that took effect, a refusal, and a tool that it does not list", async () => {
    const took = await fleet.ask(calling(on("garbled", "x")), { agent: "retry" });
    expect([took.text, tries.get("x")]).toEqual([expect.stringContaining("do not repeat it"), 1]);
    const refused = await fleet.reject(await fleet.ask(calling(on("guarded_note", "a")), { agent: "retry" }));
    expect(refused.text).toContain("A person refused");
    expect((await fleet.ask(calling(on("flaky_read", "y")), { agent: "retry-other" })).text).toBe("Error: Not now");
  });
});

it.each(["flaky_write", "flaky_own"])("gives toolErrorMiddleware the failure of %s, to handle or not", async (name) => {
  expect((await fleet.ask(calling(on(name, "x")), { agent: "error" })).text).toBe("Handled Not now");
  expect((await fleet.ask(calling(on(name, "y")), { agent: "error-unhandled" })).error?.message).toBe("Not now");
});

it.each(["bare", "passing", "prebuilt"])("tells the model of a failure that nothing handles: %s", async (agent) => {
  expect((await fleet.ask(calling(on("flaky_write", "x")), { agent })).text).toBe("busy: Error: Not now");
});

describe("a wrapToolCall of the user's", () => {
  it("can catch a failure", async () => {
    expect((await fleet.ask(calling(on("flaky_write", "x")), { agent: "catching" })).text).toBe(
      "Caught ToolError: Not now",
    );
  });

  it("does not repeat a write by calling its handler again", async () => {
    const task = await fleet.ask(calling(on("note", "a")), { agent: "twice" });
    expect([task.state, await notes(task)]).toEqual(["completed", ["a"]]);
  });

  it("can change the arguments of several calls to one tool", async () => {
    expect(await notes(await fleet.ask(calling([on("note", "a"), on("note", "b")]), { agent: "shouting" }))).toEqual([
      "A",
      "B",
    ]);
  });
});

describe("the pause for an approval", () => {
  it.each(["retry", "error", "catching", "rewrapping"])("comes through the middleware of %s", async (agent) => {
    let task = await fleet.ask(calling(on("guarded_note", "a")), { agent });
    expect([task.waiting?.reason, await notes(task)]).toEqual(["approval", []]);
    task = await fleet.approve(task);
    expect([task.text, await notes(task)]).toEqual([expect.stringMatching(/^\{"id":\d+\}$/), ["a"]]);
  });

  it("comes out of a sub-agent, whose failures reach its model", async () => {
    const description = calling(on("flaky_read", "x"), on("guarded_note", "a"));
    const task = await fleet.ask(calling(call("task", { subagent_type: "general-purpose", description })), {
      agent: "deep",
    });
    expect((await fleet.approve(task)).text).toMatch(/Not now \| \{"id":\d+\}$/);
    expect(await notes(task)).toEqual(["a"]);
  });
});

describe("a limit on calls", () => {
  it("counts a task as one run, across its pauses, and begins again with the next", async () => {
    const details = { agent: "tool-run", contextId: randomUUID() };
    const task = await fleet.approve(
      await fleet.ask(calling(mailTo("a"), on("guarded_note", "b"), mailTo("c")), details),
    );
    expect([task.text, mailed]).toEqual([expect.stringContaining("Tool call limit exceeded"), ["a"]]);
    expect((await fleet.ask(calling(mailTo("d")), details)).text).toBe("mailed d");
  });

  it("does so for the model's too", async () => {
    const details = { agent: "model-run", contextId: randomUUID() };
    const task = await fleet.approve(await fleet.ask(calling(on("guarded_note", "a"), mailTo("b")), details));
    expect(task.text).toContain("run level call limit reached with 2 model calls");
    expect((await fleet.ask(calling(mailTo("c")), details)).text).toBe("mailed c");
  });

  it.each([
    ["tool-thread", 2, "Tool call limit exceeded"],
    ["model-thread", 1, "thread level call limit reached with 3 model calls"],
  ])("counts a conversation as a thread: %s", async (agent, allowed, refusal) => {
    const details = { agent, contextId: randomUUID() };
    for (let made = 0; made < allowed; made++)
      expect(await notes(await fleet.ask(calling(on("note", "a")), details))).toEqual(["a"]);
    expect((await fleet.ask(calling(mailTo("b")), details)).text).toContain(refusal);
    expect((await fleet.ask(calling(mailTo("c")), { agent })).text).toBe("mailed c");
  });

  it.each([
    ["tool-error", calling(mailTo("a"), mailTo("b")), "run limit exceeded (2/1 calls)"],
    ["model-error", calling(mailTo("a"), mailTo("b")), "run level call limit reached"],
    ["tool-end", calling([mailTo("a"), mailTo("b"), on("note", "c")]), "Cannot end execution"],
  ])("fails the task at once, and not the conversation's next: %s", async (agent, text, message) => {
    const details = { agent, contextId: randomUUID() };
    expect(await fleet.ask(text, details)).toMatchObject({
      attempts: 1,
      error: { code: "call_limit", message: expect.stringContaining(message) },
    });
    expect((await fleet.ask(calling(mailTo("z")), details)).text).toBe("mailed z");
  });

  it("can end the task with an answer", async () => {
    const task = await fleet.ask(calling(mailTo("a"), mailTo("b")), { agent: "tool-end" });
    expect(task.text).toContain("'mail' tool call limit reached");
    expect(streamedAnswer(await fleet.events(task), task.id)).toBe(task.text);
  });
});

it("keeps the list of todoListMiddleware through a pause, and for the next task", async () => {
  const details = { agent: "todos", contextId: randomUUID() };
  const todos = [{ content: "Write", status: "in_progress" }];
  const task = await fleet.approve(
    await fleet.ask(calling(call("write_todos", { todos }), on("guarded_note", "a")), details),
  );
  expect([task.text, (await fleet.ask("Hello", details)).text]).toEqual([JSON.stringify(todos), JSON.stringify(todos)]);
});

it("runs no tool that toolEmulatorMiddleware stands in for, and streams none of its words", async () => {
  const task = await fleet.ask(calling([on("guarded_note", "a"), mailTo("b"), on("note", "c")]), { agent: "emulator" });
  expect([task.text, mailed, await notes(task)]).toEqual([
    expect.stringMatching(/^Made up \| Made up \| \{/),
    [],
    ["c"],
  ]);
  const starts = (await fleet.events(task)).filter((event) => event.type === "token" && event.data.offset === 0);
  expect(starts).toHaveLength(1);
});

it("runs no call that autoModeMiddleware finds risky", async () => {
  const task = await fleet.ask(calling([on("note", "risky"), mailTo("risky"), on("note", "a"), mailTo("b")]), {
    agent: "auto",
  });
  expect([task.text?.match(/was blocked/g)?.length, await notes(task), mailed]).toEqual([2, ["a"], ["b"]]);
});

it("shows the model only the results that contextEditingMiddleware keeps, also after a pause", async () => {
  const task = await fleet.ask(calling(on("note", "a"), mailTo("b"), on("guarded_note", "c"), mailTo("d")), {
    agent: "editing",
  });
  expect((await fleet.approve(task)).text).toBe("[cleared] | [cleared] | [cleared] | mailed d");
  expect([await notes(task), mailed]).toEqual([
    ["a", "c"],
    ["b", "d"],
  ]);
});
