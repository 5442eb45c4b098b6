import { expect, test } from "vitest";
import { typeErrors } from "../support/type-check.ts";

const TYPED = `
import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig, defineRemoteAgent, type AgentContext, type ChildResult } from "taskfleet";
import type { Client } from "taskfleet/client";
import { z } from "zod";

const about = { name: "a", description: "A" };
const typing = { accepts: z.object({ invoice: z.string() }), returns: z.object({ paid: z.boolean() }) };
declare function untyped(ctx: AgentContext): void;

const dunning = defineAgent({
  name: "dunning", description: "Chases one invoice",
  accepts: z.object({ invoice: z.string() }), returns: z.object({ paid: z.boolean() }),
  async run(ctx) {
    untyped(ctx);
    const payment = await ctx.waitFor(\`payment/\${ctx.data.invoice}\`, { timeoutMs: 3 });
    // @ts-expect-error
    ctx.data.other;
    return { paid: payment !== null };
  },
});
const status = defineAgent({
  ...about,
  accepts: z.object({ days: z.int().default(3) }),
  returns: z.object({ status: z.enum(["paid", "open"]) }),
  run: async (ctx) => ({ status: ctx.data.days > 1 ? "paid" : "open" }),
});
defineAgent({ ...about, returns: z.enum(["paid", "open"]), run: () => "paid" });
const Nested = z.object({ items: z.array(z.object({ ok: z.literal(true), pair: z.tuple([z.int(), z.literal("a")]) })) });
defineAgent({ ...about, returns: Nested, async run(ctx) { return { items: [{ ok: true, pair: [1, "a"] }] }; } });
defineAgent({ ...about, accepts: typing.accepts, run: (ctx) => ctx.data.invoice });
defineAgent({ ...about, ...typing, instructions: ({ data }) => data.invoice });
const second = defineAgent({ ...dunning, version: "2" });
const remote = defineRemoteAgent({ name: "r", card: "https://example.com", ...typing });
// @ts-expect-error
defineRemoteAgent({ name: "r", card: "https://example.com", acepts: typing.accepts });
// @ts-expect-error
defineAgent({ ...about, ...typing, run: () => ({ paid: "yes" }) });
// @ts-expect-error
defineAgent({ ...about, run: () => ({ paid: true }) });
// @ts-expect-error
defineAgent({ ...about, acepts: typing.accepts, run: () => "" });

const State = Annotation.Root({ invoice: Annotation<string> });
defineAgent({
  ...about, ...typing,
  graph: ({ context }) => new StateGraph(State).addNode("a", () => context().data).addEdge(START, "a").compile(),
  input: (ctx) => ({ invoice: ctx.data.invoice }),
  output: (state) => ({ paid: state.invoice.length > 0 }),
});

const overdue = defineAgent({
  ...about,
  delegates: [dunning, remote, "other"],
  handoffs: [status],
  async run(ctx) {
    for (const agent of [dunning, second, remote]) {
      const result = await ctx.delegate(agent, { data: { invoice: "INV-7" } });
      const plain: ChildResult = result;
      const paid: boolean = result.error ? false : result.data.paid;
      // @ts-expect-error
      result.data.paid;
    }
    const invoices = [{ invoice: "INV-7" }];
    const results = await ctx.map(dunning, invoices.map((data) => ({ data })));
    const answers: (boolean | undefined)[] = results.map(({ data }) => data?.paid);
    await ctx.delegate(status, "Its data has defaults");
    await ctx.delegate("dunning", { data: 7 });
    // @ts-expect-error
    await ctx.delegate(dunning, { data: { invoice: 7 } });
    // @ts-expect-error
    await ctx.delegate(dunning, "No data");
    await ctx.handoff(status);
  },
});
export default defineConfig({ agents: [overdue, dunning, second, remote] });

declare const fleet: Client;
await fleet.submit({ agent: "dunning", data: { invoice: "INV-7" } });
// @ts-expect-error
await fleet.submit({ agent: "dunning" });`;

const RELEASED = `
import { defineAgent, type Agent, type AgentContext, type ChildResult, type FunctionAgent } from "taskfleet";
import type { GraphAgent, GraphKit, Message } from "taskfleet";
import type { NewTask } from "taskfleet/client";

const about = { name: "a", description: "A" };
const run = async (ctx: AgentContext) => (await ctx.delegate("b", { text: "Hi", data: ctx.data })).text;
const declared: FunctionAgent = { ...about, run };
let agent = defineAgent(declared);
declare const other: Agent;
agent = defineAgent({ ...other, version: "2" });
agent = other;
declare const graph: GraphAgent<{ title: string }>;
declare const build: (kit: GraphKit) => ReturnType<typeof graph.graph>;
defineAgent<{ title: string }>({ ...about, graph: build, output: ({ title }) => title });
defineAgent(graph);
declare const ctx: AgentContext;
declare const request: string | Message;
const answer: string | void = await agent.run?.(ctx);
const names: string[] | "*" | undefined = agent.delegates;
const child: ChildResult = { taskId: "", agent: "", state: "completed", text: "", artifacts: [], error: null };
const results: ChildResult[] = [child, await ctx.delegate("b", request)];
export const textOf = (task: NewTask): string => task.text;`;

test("definitions give the types of requests and results, and what was written for 0.1.0 compiles", async () => {
  expect(await typeErrors({ "typed.ts": TYPED, "released.ts": RELEASED })).toBe("");
});
