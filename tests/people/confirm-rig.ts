import { tool } from "@langchain/core/tools";
import { createAgent, humanInTheLoopMiddleware, type AgentMiddleware } from "langchain";
import { z } from "zod";
import {
  adoptTool,
  defineAgent,
  defineTool,
  ToolError,
  type AgentContext,
  type OfflineRules,
} from "../../sdk/index.ts";
import { guardedNote, note } from "../support/notes.ts";
import type { Script } from "../support/scripted-model.ts";

export const migrations = {
  notes: "create table public.notes (id serial primary key, task_id uuid, text text not null)",
};

const input = z.object({ text: z.string(), guest: z.string().default("Ada") });

export const book = defineTool({
  ...note,
  name: "book",
  input,
  approval: { by: "caller", editable: ["text"], summary: ({ text }) => `Book ${text}` },
});

const pay = defineTool({
  name: "pay",
  description: "Pay",
  kind: "external",
  input: z.object({ cents: z.number() }),
  output: z.object({}),
  approval: { by: "caller" },
  run() {
    throw new Error("The line went dead");
  },
});

/** Books what it is told, and takes each correction for what to book instead. */
async function propose(ctx: AgentContext, text: string, key?: string): Promise<string> {
  try {
    await ctx.call(book, { text, guest: "Ada" }, { key });
    return `Booked ${text}`;
  } catch (error) {
    if (!(error instanceof ToolError) || error.code !== "rejected") throw error;
    const { correction } = error;
    if (!correction || correction.text === "no") return `Left ${text}`;
    if (correction.text === "somebody else") return ctx.handoff("listener");
    if (correction.files) return `Read ${correction.files[0]?.bytes?.length} and ${JSON.stringify(correction.data)}`;
    return propose(ctx, correction.text, key);
  }
}

async function act(ctx: AgentContext): Promise<string> {
  const [how = "", ...days] = ctx.text.split(" ");
  const [first = "", second = ""] = days;
  const together = async (...all: Promise<unknown>[]) => (await Promise.all(all)).join(", ");
  if (how === "both") return together(...days.map((day) => propose(ctx, day, day)));
  if (how === "then") return `${await propose(ctx, first, first)}, ${await propose(ctx, second, second)}`;
  if (how === "pay") return JSON.stringify(await ctx.call(pay, { cents: 5 }));
  if (how === "guarded") return together(ctx.call(guardedNote, { text: "guarded" }).then(() => "Saved"));
  if (how === "beside") {
    // The approval's wait is the older, since the confirmation's is made only after the question has its answer.
    const later = ctx.ask("Which day?").then(({ text }) => propose(ctx, text));
    return together(
      ctx.call(guardedNote, { text: "guarded" }).then(() => "Saved"),
      later,
    );
  }
  if (how === "child") return (await ctx.delegate("desk", days.join(" "))).text;
  if (how === "map") return (await ctx.map("desk", days)).map(({ text }) => text).join(", ");
  return propose(ctx, ctx.text);
}

export const desk = defineAgent({
  name: "desk",
  description: "Books",
  forUsers: true,
  tools: [book, pay, guardedNote],
  delegates: ["desk"],
  handoffs: ["listener"],
  run: act,
});

const listener = defineAgent({
  name: "listener",
  description: "Books what it was told before a handoff",
  tools: [book],
  run: (ctx) => propose(ctx, `for ${ctx.handedOver?.answers[0]?.answer.text}`),
});

export const functionAgents = [desk, listener];

/** A model that proposes the request, and then each correction. */
export const proposing: Script = ({ user, tools, results }) => {
  const last = results.at(-1);
  const text = last === undefined ? user : /Their reply: (.*)/.exec(last)?.[1];
  if (text === undefined || last?.includes("Do not make this call again")) return "Done";
  const name = tools.includes("reserve") ? "reserve" : "book";
  return { calls: [{ name, arguments: { text: text === "what was that?" ? user : text } }] };
};

const offline: OfflineRules = ({ text, results }) => {
  const last = results.at(-1);
  if (last?.ok) return { answer: "Done" };
  const said = last?.correction?.text ?? text;
  return { calls: [{ tool: "book", arguments: { text: said === "what was that?" ? text : said } }] };
};

/** An agent of each form that a model drives. `reserved` is what their adopted tool has been run with. */
export function modelAgents(baseUrl: string) {
  const reserved: string[] = [];
  const reserve = adoptTool(
    tool(({ text }) => (reserved.push(text), "Reserved"), { name: "reserve", description: "Reserve", schema: input }),
    { kind: "external", approval: { by: "caller", summary: ({ text }) => `Book ${text}` } },
  );
  const about = (name: string) => ({ name, description: name, model: { name: "openai:m", baseUrl, apiKey: "k" } });
  const graph = (name: string, own: (typeof reserve)[], middleware: AgentMiddleware[] = []) =>
    defineAgent({
      ...about(name),
      tools: [book],
      graph: ({ model, tools }) => createAgent({ model, tools: [...tools, ...own], middleware }),
    });
  const review = humanInTheLoopMiddleware({ interruptOn: { book: true, reserve: true } });
  const agents = [
    defineAgent({ ...about("instructed"), instructions: "Book", tools: [book], maxToolCalls: 1 }),
    defineAgent({ ...about("rules"), model: "offline", instructions: "Book", tools: [book], offline }),
    graph("graph", []),
    graph("adopted", [reserve]),
    graph("reviewed", [], [review]),
    graph("reviewed-adopted", [reserve], [review]),
  ];
  return { agents, reserved };
}
