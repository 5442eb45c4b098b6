import { dispatchCustomEvent } from "@langchain/core/callbacks/dispatch";
import { AIMessage } from "@langchain/core/messages";
import {
  Annotation,
  getWriter,
  interrupt,
  MessagesAnnotation,
  START,
  StateGraph,
  writer,
  type LangGraphRunnableConfig,
} from "@langchain/langgraph";
import { createAgent, createMiddleware, modelCallLimitMiddleware, tool } from "langchain";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { serveGraphs } from "../serve-graphs.ts";

const oneNode = (node: (config: LangGraphRunnableConfig) => unknown, schema?) =>
  new StateGraph(MessagesAnnotation, schema)
    .addNode("only", async (_state, config) => ({ messages: [new AIMessage(JSON.stringify(await node(config)))] }))
    .addEdge(START, "only")
    .compile();

const showing = (schema?: unknown) =>
  oneNode(({ configurable = {}, context }) => {
    const plain = Object.entries(configurable).filter(([key]) => !/^(__|checkpoint_)/.test(key));
    return { configurable: Object.fromEntries(plain), context };
  }, schema);

const rig = serveGraphs({
  plain: () => showing(),
  zod4: () => showing(z.object({ plan: z.enum(["free", "pro"]), thread_id: z.string().optional() })),
  zod3: () => showing(z3.object({ plan: z3.enum(["free", "pro"]) })),
  annotated: () => showing(Annotation.Root({ plan: Annotation<string> })),
  strict: () => showing(z.strictObject({ plan: z.string() })),
  numbered: () => showing(z.object({ userId: z.number() })),
  bound: () => showing(z.object({ plan: z.string() })).withConfig({ configurable: { plan: "bound" } }),
  nested: () =>
    new StateGraph(MessagesAnnotation)
      .addNode("inner", showing(z.object({ plan: z.string() })))
      .addEdge(START, "inner")
      .compile(),
  chosen: {
    graph: () => showing(),
    configurable: ({ tenant }) => ({ org: tenant, thread_id: "other", checkpoint_ns: "other", run_id: "other" }),
    runtimeContext: async ({ metadata }) => ({ locale: metadata.lang }),
  },
  ...Object.fromEntries(
    ["configurable", "runtimeContext"].map((option) => [
      `fixed-by-${option.toLowerCase()}`,
      { graph: () => showing(z.object({ plan: z.string() })), [option]: () => ({ plan: "free", user_id: "ann" }) },
    ]),
  ),
  middleware: ({ model }) =>
    createAgent({
      model,
      middleware: [
        modelCallLimitMiddleware({ runLimit: 1 }),
        createMiddleware({
          name: "role",
          contextSchema: z.object({ role: z.string() }),
          wrapModelCall: (request, next) =>
            next({ ...request, systemPrompt: `Serve an ${request.runtime.context.role}` }),
        }),
      ],
      tools: [tool(() => "ok", { name: "look", description: "Looks", schema: z.object({}) })],
    }),
  writing: () =>
    oneNode(async (config) => {
      config.writer?.({ percent: 41 });
      config.writer?.({ percent: 41 });
      interrupt("Go on?");
      getWriter()?.("nearly");
      writer(undefined);
      await dispatchCustomEvent("saved", { rows: 3 });
      return "done";
    }),
  dispatching: () =>
    new StateGraph(MessagesAnnotation)
      .addSequence({
        first: async () => (await dispatchCustomEvent("tick", 1), {}),
        second: async () => (interrupt("Go on?"), await dispatchCustomEvent("tick", 1), {}),
      })
      .addEdge(START, "first")
      .compile(),
  "writing-tool": ({ model }) => {
    const look = tool((_input, runtime) => (runtime.writer({ user: runtime.context.userId }), "ok"), {
      name: "look",
      description: "Looks",
      schema: z.object({}),
    });
    return createAgent({ model, tools: [look] });
  },
});

async function seenBy(agent: string, metadata: Record<string, unknown>) {
  const task = await rig.run(agent, { metadata });
  expect(task.error).toBeNull();
  return { task, ...JSON.parse(task.text!) };
}

describe("what a graph is given", () => {
  it("is the user and the run's names, and no other metadata", async () => {
    const { task, configurable, context } = await seenBy("plain", { userId: "ann", isAdmin: true });
    expect(context).toEqual({ userId: "ann", user_id: "ann" });
    expect(configurable).toEqual({
      ...context,
      thread_id: task.contextId,
      run_id: task.id,
      graph_id: "plain",
      assistant_id: "plain",
    });
  });

  it.each([
    [{ userId: 7 }, "7"],
    [{ user_id: "bob" }, "bob"],
    [{ userId: "ann", user_id: "bob" }, "ann"],
  ])("has one user for the metadata %j", async (metadata, user) => {
    expect((await seenBy("plain", metadata)).configurable).toMatchObject({ userId: user, user_id: user });
  });

  it("has a number for the user if the schema asks for one", async () => {
    expect((await seenBy("numbered", { userId: 7 })).context).toEqual({ userId: 7, user_id: "7" });
  });

  it.each(["zod4", "zod3", "annotated", "strict", "nested", "bound"])(
    "has the keys that %s declares",
    async (agent) => {
      const { task, configurable, context } = await seenBy(agent, { userId: "ann", plan: "pro", x: 1, thread_id: "t" });
      expect(context.plan).toBe("pro");
      expect(configurable).toMatchObject({ plan: "pro", userId: "ann", thread_id: task.contextId });
      expect({ ...configurable, ...context }).not.toHaveProperty("x");
    },
  );

  it("falls back on what the graph was bound to", async () => {
    expect((await seenBy("bound", {})).context).toEqual({ plan: "bound" });
  });

  it.each(["zod4", "zod3"])("is refused at once, by its key, if it does not fit %s", async (agent) => {
    const { state, error } = await rig.run(agent, { metadata: { plan: "gold" } });
    expect({ state, code: error?.code }).toEqual({ state: "rejected", code: "invalid_context" });
    expect(error?.message).toContain("metadata.plan: ");
  });

  it("is what the agent's options say, except for the fleet's own keys", async () => {
    const { task, configurable, context } = await seenBy("chosen", { userId: "ann", lang: "de" });
    expect(context).toEqual({ locale: "de" });
    expect(configurable).toMatchObject({ org: "default", thread_id: task.contextId, run_id: task.id });
    expect(configurable).not.toHaveProperty("userId");
  });

  it.each(["fixed-by-configurable", "fixed-by-runtimecontext"])(
    "is not the caller's to change if it is %s",
    async (agent) => {
      const { configurable, context } = await seenBy(agent, { userId: "bob", plan: "pro" });
      for (const values of [configurable, context]) {
        expect(values).toMatchObject({ plan: "free", user_id: "ann" });
        expect(Object.values(values)).not.toContain("bob");
      }
    },
  );

  it("has what a middleware requires, and none of the settings of another", async () => {
    rig.model.script(() => ({ calls: [{ name: "look" }] }));
    await rig.run("middleware", { metadata: { role: "admin", runLimit: 3 } });
    expect(rig.model.requests.map(({ system }) => system)).toEqual([expect.stringMatching(/^Serve an admin/)]);
  });
});

describe("a graph's writer", () => {
  it("makes an event of each value, once, although its node runs again", async () => {
    const { client } = rig.fleet;
    const { id } = await client.wait((await client.submit({ agent: "writing", text: "Go" })).id);
    await client.answer(id, "yes");
    const { progress } = await rig.outcome(id);
    expect(progress).toEqual([{ percent: 41 }, { percent: 41 }, "nearly", null, { name: "saved", data: { rows: 3 } }]);
  });

  it("tells equal events of two nodes apart, across a pause", async () => {
    const { client } = rig.fleet;
    const { id } = await client.wait((await client.submit({ agent: "dispatching", text: "Go" })).id);
    await client.answer(id, "yes");
    expect((await rig.outcome(id)).progress).toHaveLength(2);
  });

  it("reaches a tool, with the context", async () => {
    rig.model.script([{ calls: [{ name: "look" }] }, "Done"]);
    expect((await rig.run("writing-tool", { metadata: { userId: "ann" } })).progress).toEqual([{ user: "ann" }]);
  });
});
