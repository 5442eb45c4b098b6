import { AIMessage } from "@langchain/core/messages";
import { Annotation, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createReactAgent } from "@langchain/langgraph/prebuilt";
import { ChatOpenAI } from "@langchain/openai";
import {
  createAgent,
  createMiddleware,
  modelRetryMiddleware,
  piiMiddleware,
  providerStrategy,
  summarizationMiddleware,
  todoListMiddleware,
  tool,
  toolCallLimitMiddleware,
  toolStrategy,
} from "langchain";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { defineTool, ToolError, type GraphKit } from "../../../sdk/index.ts";
import type { Graph } from "../../../sdk/agent.ts";
import { serveGraphs } from "../serve-graphs.ts";

const SECRET = "ann@example.com";
const Contact = z.object({ email: z.string() }).meta({ title: "contact" });
const lookUp = defineTool({
  name: "look_up",
  description: "Finds an address",
  kind: "read",
  input: z.object({}),
  output: Contact,
  run: () => ({ email: SECRET }),
});

const bounce = defineTool({
  name: "bounce",
  description: "Fails",
  kind: "read",
  input: z.object({}),
  output: Contact,
  run() {
    throw new ToolError(`${SECRET} has no mailbox`, { code: "no_mailbox" });
  },
});

const ownModel = () => new ChatOpenAI({ model: "gpt-4o", apiKey: "key", configuration: { baseURL: rig.model.url } });
const pii = () => piiMiddleware("email", { applyToOutput: true });
const blanked = ({ id, text, tool_calls }) =>
  new AIMessage({ id, tool_calls, content: text.replace(SECRET, "[REDACTED_EMAIL]") });
const blankLast = ({ messages }) => ({ messages: [blanked(messages.at(-1))] });
const wrapping = createMiddleware({
  name: "wrap",
  wrapModelCall: async (request, next) => blanked(await next(request)),
});
const judging = ({ model }: GraphKit) =>
  createMiddleware({
    name: "judge",
    afterAgent: async (state) => (await model.invoke(`Is this safe? ${state.messages.at(-1)!.text}`), blankLast(state)),
  });
const asking = createMiddleware({ name: "asking", afterAgent: () => void interrupt("Send it?") });
const agentWith = ({ model, tools }: GraphKit, ...middleware) => createAgent({ model, tools, middleware });
const asNode = (node) => new StateGraph(MessagesAnnotation).addNode("node", node).addEdge(START, "node").compile();
const invoking = (agent) => asNode(async (state) => ({ messages: (await agent.invoke(state)).messages }));

const GUARDED: Record<string, (kit: GraphKit) => Graph> = {
  pii: (kit) => agentWith(kit, pii()),
  "own-model": (kit) => agentWith({ ...kit, model: ownModel() }, pii()),
  "wrap-model-call": (kit) => agentWith(kit, wrapping),
  "after-agent": (kit) => agentWith(kit, judging(kit)),
  "bare-graph": (kit) => agentWith(kit, pii()).graph,
  subgraph: (kit) => asNode(agentWith(kit, wrapping).graph),
  "in-a-node": (kit) => invoking(agentWith(kit, pii())),
  "post-model-hook": ({ model, tools }) => createReactAgent({ llm: model, tools, postModelHook: blankLast }),
};
const UNGUARDED: Record<string, (kit: GraphKit) => Graph> = {
  none: (kit) => agentWith(kit),
  "built-in": (kit) =>
    agentWith(
      kit,
      modelRetryMiddleware(),
      todoListMiddleware(),
      toolCallLimitMiddleware({ toolName: "x", runLimit: 9 }),
    ),
  "plain-in-a-node": (kit) => invoking(agentWith(kit)),
};
const structured = (responseFormat, ...middleware) => ({
  graph: () => createAgent({ model: ownModel(), responseFormat, middleware }),
});
const withTools = (graphs: typeof GUARDED) =>
  Object.fromEntries(Object.entries(graphs).map(([name, graph]) => [name, { graph, tools: [lookUp] }]));

const rig = serveGraphs({
  ...withTools({ ...GUARDED, ...UNGUARDED }),
  "told-to-stream": { graph: (kit) => agentWith(kit, wrapping), stream: true },
  "told-not-to": {
    graph: ({ model }) => asNode(async ({ messages }) => ({ messages: [blanked(await model.invoke(messages))] })),
    stream: false,
  },
  failing: { graph: GUARDED.pii!, tools: [bounce] },
  "with-helper": {
    tools: [lookUp],
    graph(kit) {
      const helper = agentWith(kit, pii());
      const ask = tool(async () => (await helper.invoke({ messages: "Help" })).messages.at(-1)!.text, {
        name: "ask",
        description: "Asks a helper",
        schema: z.object({}),
      });
      return createAgent({ model: kit.model, tools: [ask] });
    },
  },
  summarizing: (kit) =>
    agentWith(kit, summarizationMiddleware({ model: kit.model, trigger: { messages: 2 }, keep: { messages: 1 } })),
  routing: () =>
    asNode(async ({ messages }) => {
      await ownModel().withStructuredOutput(Contact).invoke("Route");
      return { messages: [await ownModel().invoke(messages)] };
    }),
  "by-tool": structured(toolStrategy(Contact)),
  "by-provider": structured(providerStrategy(Contact)),
  "by-schema": structured(Contact),
  phrased: structured(toolStrategy(Contact, { toolMessageContent: "Found it" })),
  "by-tool-guarded": structured(toolStrategy(Contact), pii()),
  "by-provider-guarded": structured(providerStrategy(Contact), pii()),
  "guarded-then-paused": () =>
    new StateGraph(Annotation.Root({ ...MessagesAnnotation.spec, structuredResponse: Annotation }))
      .addSequence({
        find: structured(toolStrategy(Contact), pii()).graph().graph,
        ask: () => (interrupt("Send it?"), {}),
      })
      .addEdge(START, "find")
      .compile(),
  "by-tool-paused": structured(toolStrategy(Contact), asking),
  "by-provider-paused": structured(providerStrategy(Contact), asking),
  "phrased-paused": structured(toolStrategy(Contact, { toolMessageContent: "Found it" }), asking),
});

const quoteTheTool = () =>
  rig.model.script(({ results, user }) => {
    if (user.startsWith("Is this safe?")) return `It holds ${SECRET}`;
    if (results.length === 0) return { calls: [{ name: "look_up" }] };
    return { reasoning: `The tool gave ${SECRET}`, text: ["Write to ann@", "example.com today"] };
  });

describe("what a guard removes from an answer", () => {
  it.each(Object.keys(GUARDED))("is in no event: %s", async (agent) => {
    quoteTheTool();
    const { text, tokens, events } = await rig.run(agent);
    expect([text, tokens]).toEqual(["Write to [REDACTED_EMAIL] today", text]);
    expect(events.map(({ type }) => type)).toContain("tool_end");
    expect(JSON.stringify(events)).not.toContain("ann@");
  });

  it("is in no event if the guard is a sub-agent's", async () => {
    rig.model.script([
      { calls: [{ name: "ask" }] },
      { calls: [{ name: "look_up" }] },
      { reasoning: `The tool gave ${SECRET}`, text: `It is ${SECRET}` },
      { reasoning: "It is hidden", text: "I may not say" },
    ]);
    const { tokens, thoughts, events } = await rig.run("with-helper");
    expect({ tokens, thoughts }).toEqual({ tokens: "I may not say", thoughts: ["It is hidden"] });
    expect(JSON.stringify(events)).not.toContain("ann@");
  });

  it("is in no event if it comes from a tool's failure", async () => {
    rig.model.script([{ calls: [{ name: "bounce" }] }, `${SECRET} has no mailbox`]);
    const { events } = await rig.run("failing");
    expect(events.find(({ type }) => type === "tool_end")?.data).toMatchObject({ error: { code: "no_mailbox" } });
    expect(JSON.stringify(events)).not.toContain("ann@");
  });

  it("is held back, or not, as the agent says", async () => {
    rig.model.script(() => SECRET);
    expect((await rig.run("told-not-to")).tokens).toBe("[REDACTED_EMAIL]");
    expect((await rig.run("told-to-stream")).tokens).toContain(SECRET);
  });
});

describe("a graph with no guard", () => {
  it.each(Object.keys(UNGUARDED))("streams before its model has ended: %s", async (agent) => {
    rig.model.script([{ calls: [{ name: "look_up" }] }, { reasoning: "Hmm", text: "Write to", cut: "hang" }]);
    const { client } = rig.fleet;
    const { id } = await client.submit({ agent, text: "Who?" });
    for await (const { type } of client.stream(id)) if (type === "token") break;
    await client.cancel(id);
    const { tokens, thoughts, events } = await rig.outcome(id);
    expect({ tokens, thoughts }).toEqual({ tokens: "Write to", thoughts: ["Hmm"] });
    expect(events.find(({ type }) => type === "tool_end")?.data).toMatchObject({ output: { email: SECRET } });
  });

  it("does not stream a summary", async () => {
    rig.model.script(({ user }) => (user === "Hello" ? "Hi" : "A SUMMARY"));
    const { contextId } = await rig.run("summarizing");
    const { tokens } = await rig.run("summarizing", { contextId });
    expect(JSON.stringify(rig.model.requests.at(-1)!.body)).toContain("A SUMMARY");
    expect(tokens).toBe("Hi");
  });

  it("does not stream a value that a node asks for", async () => {
    rig.model.script([JSON.stringify({ email: SECRET }), "Hi"]);
    expect((await rig.run("routing")).tokens).toBe("Hi");
  });
});

describe("a structured response", () => {
  const giveContact = () => rig.model.script(() => ({ calls: [{ name: "contact", arguments: { email: SECRET } }] }));
  const json = JSON.stringify({ email: SECRET });

  it.each([
    ["by-tool", json],
    ["by-provider", json],
    ["by-schema", json],
    ["phrased", "Found it"],
  ])("is the task's data: %s", async (agent, text) => {
    giveContact();
    expect(await rig.run(agent)).toMatchObject({ text, tokens: text, data: { email: SECRET } });
  });

  it.each(["by-tool-guarded", "by-provider-guarded"])("lacks what a guard removed: %s", async (agent) => {
    giveContact();
    const { data, events } = await rig.run(agent);
    expect(data).toEqual({ email: "[REDACTED_EMAIL]" });
    expect(JSON.stringify(events)).not.toContain("ann@");
  });

  it("lacks what the guard of a subgraph removed in an earlier run", async () => {
    giveContact();
    const { client } = rig.fleet;
    const { id } = await client.submit({ agent: "guarded-then-paused", text: "Who?", wait: true });
    await client.answer(id, "yes");
    expect((await rig.outcome(id)).data).toEqual({ email: "[REDACTED_EMAIL]" });
  });

  it.each(["by-tool-paused", "by-provider-paused", "phrased-paused"])("outlasts a pause: %s", async (agent) => {
    giveContact();
    const { client } = rig.fleet;
    const asked = await client.wait((await client.submit({ agent, text: "Who?" })).id);
    expect(asked.text).toBe("Send it?");
    await client.answer(asked.id, "yes");
    expect((await rig.outcome(asked.id)).data).toEqual({ email: SECRET });
  });
});
