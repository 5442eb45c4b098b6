import { setTimeout as sleep } from "node:timers/promises";
import { entrypoint, interrupt } from "@langchain/langgraph";
import { defineAgent, defineConfig, defineTool, TaskError, ToolError, type AgentContext } from "taskfleet";
import { bundledConfig } from "taskfleet/bundled";
import { z } from "zod";

const refund = defineTool({
  name: "refund",
  description: "Refund an order",
  kind: "write",
  input: z.object({ reason: z.string(), cents: z.int().positive() }),
  output: z.object({ cents: z.int() }),
  approval: { when: ({ cents }) => cents > 5000, summary: ({ reason, cents }) => `Refund ${cents} cents: ${reason}` },
  async run({ reason, cents }, { db }) {
    await db.query("insert into refunds values ($1, $2)", [reason, cents]);
    return { cents };
  },
});

const payout = defineTool({
  ...refund,
  name: "payout",
  approval: { by: { role: "Back Office" }, editable: ["cents"] },
});

/** A test opens a gate by inserting its name. */
const gate = defineTool({
  name: "gate",
  description: "Tell whether a gate is open, at once or when it is",
  kind: "read",
  timeoutMs: 600_000,
  input: z.object({ name: z.string(), wait: z.boolean() }),
  output: z.object({ open: z.boolean() }),
  async run({ name, wait }, { db, signal }) {
    const isOpen = async () => (await db.query("select from gates where name = $1", [name])).rowCount > 0;
    while (wait && !(await isOpen())) await sleep(50, undefined, { signal });
    return { open: await isOpen() };
  },
});

async function pay(ctx: AgentContext, cents: number): Promise<string> {
  const tool = ctx.metadata.payout ? payout : refund;
  try {
    return `Refunded ${(await ctx.call(tool, { reason: ctx.text, cents })).cents} cents.`;
  } catch (error) {
    if (error instanceof ToolError) return `Not refunded: ${error.message}`;
    throw error;
  }
}

const clerk = defineAgent({
  name: "clerk",
  description: "Asks for an amount and refunds it. A large one needs approval.",
  routable: false,
  tools: [refund, payout],
  run: async (ctx) => pay(ctx, Number(ctx.metadata.cents ?? (await ctx.ask("How many cents?")).text)),
});

const confirmedRefund = defineTool({
  ...refund,
  name: "confirmed_refund",
  approval: { by: "caller", summary: ({ cents }) => `Refund ${cents} cents` },
});

async function offer(ctx: AgentContext, cents: number): Promise<string> {
  try {
    return `Refunded ${(await ctx.call(confirmedRefund, { reason: ctx.text, cents })).cents} cents.`;
  } catch (error) {
    if (error instanceof ToolError && error.correction) return offer(ctx, Number(error.correction.text));
    throw error;
  }
}

const cashier = defineAgent({
  name: "cashier",
  description: "Offers a refund, which its caller confirms or corrects.",
  routable: false,
  tools: [confirmedRefund],
  run: (ctx) => offer(ctx, 100),
});

const narrator = defineAgent({
  name: "narrator",
  description: "Writes half of its answer, and the rest once a gate opens.",
  routable: false,
  tools: [gate],
  async run(ctx) {
    ctx.think("Starting the story.");
    ctx.write("Once upon a time, ");
    await ctx.call(gate, { name: ctx.text, wait: true });
    ctx.write("the fleet lost nothing.");
  },
});

const courier = defineAgent({
  name: "courier",
  description: "Refunds the postage, and then fails unless a gate is open.",
  routable: false,
  tools: [refund, gate],
  async run(ctx) {
    await pay(ctx, 350);
    const { open } = await ctx.call(gate, { name: ctx.text, wait: false }, { key: ctx.taskId });
    if (!open) throw new TaskError("The carrier refused the parcel", { code: "carrier_refused" });
    return "The parcel is on its way.";
  },
});

const painter = defineAgent({
  name: "painter",
  description: "Says the text that it is sent, and attaches each item of the data.",
  routable: false,
  async run(ctx) {
    ctx.think(ctx.text);
    z.array(z.unknown())
      .default([])
      .parse(ctx.data)
      .forEach((data, index) => ctx.artifact({ name: `figure-${index + 1}`, data }));
    return ctx.text;
  },
});

const mailer = defineAgent({
  name: "mailer",
  description: "Has a mail reviewed, with the decisions that its text lists.",
  routable: false,
  graph: () =>
    entrypoint("mailer", (allowed: string) => {
      const actionRequests = [{ name: "mail", args: { to: "ann" }, description: `Mail, with ${allowed}` }];
      const reviewConfigs = [{ actionName: "mail", allowedDecisions: allowed.split(" ") }];
      return JSON.stringify(interrupt({ actionRequests, reviewConfigs }));
    }),
  input: ({ text }) => text,
});

const greeter = defineAgent({
  name: "greeter",
  description: "Greets a person who has signed in.",
  routable: false,
  forUsers: true,
  run: (ctx) => `Hello, ${String(ctx.metadata.name)}.`,
});

const spend = defineTool({
  name: "spend",
  description: "Spend money",
  kind: "write",
  input: z.object({ reason: z.string() }),
  output: z.object({}),
  approval: { by: { role: "finance" }, summary: ({ reason }) => `Spend on: ${reason}` },
  run: async () => ({}),
});

const bursar = defineAgent({
  name: "bursar",
  description: "Spends money, if somebody in finance agrees.",
  routable: false,
  tools: [spend],
  run: (ctx) => ctx.call(spend, { reason: ctx.text }).then(() => "Spent."),
});

const nightShift = defineAgent({
  name: "night-shift",
  description: "No worker runs it.",
  routable: false,
  run: async () => "Done",
});

export default defineConfig({
  include: [
    bundledConfig,
    { agents: [clerk, cashier, narrator, courier, painter, mailer, greeter, bursar, nightShift] },
  ],
  migrations: { browser: "create table refunds (reason text, cents integer); create table gates (name text)" },
});
