import { setTimeout as sleep } from "node:timers/promises";
import { defineAgent, defineConfig, defineTool, TaskError, ToolError } from "taskfleet";
import { echo } from "taskfleet/bundled";
import { z } from "zod";

const refund = defineTool({
  name: "refund",
  description: "Refund an order",
  kind: "write",
  input: z.object({ reason: z.string(), cents: z.int().positive() }),
  output: z.object({ cents: z.int() }),
  approval: { when: ({ cents }) => cents > 5000, summary: ({ cents }) => `Refund ${cents} cents` },
  async run({ reason, cents }, { db }) {
    await db.query("insert into refunds values ($1, $2)", [reason, cents]);
    return { cents };
  },
});

const clerk = defineAgent({
  name: "clerk",
  description: "Refunds the postage, and then what the caller asks for",
  tools: [refund],
  async run(ctx) {
    await ctx.call(refund, { reason: ctx.text, cents: 1 }, { key: "postage" });
    const { text } = await ctx.ask("How many cents?");
    try {
      const { cents } = await ctx.call(refund, { reason: ctx.text, cents: Number(text) });
      return `Refunded ${cents}`;
    } catch (error) {
      if (error instanceof ToolError) throw new TaskError(error.message);
      throw error;
    }
  },
});

const memory = defineAgent({
  name: "memory",
  description: "Tells what was said before",
  async run(ctx) {
    await sleep(50);
    return `${ctx.text} after [${ctx.history.flatMap(({ kind, text }) => (kind === "request" ? text : [])).join()}]`;
  },
});

const splitter = defineAgent({
  name: "splitter",
  description: "Writes an emoji in two halves",
  async run(ctx) {
    ctx.write(`好${"🙂"[0]}`);
    await sleep(250);
    ctx.write(`${"🙂"[1]}!`);
  },
});

const boss = defineAgent({
  name: "boss",
  description: "Delegates to echo",
  delegates: ["echo"],
  run: async (ctx) => (await ctx.delegate("echo", ctx.text)).text,
});

export default defineConfig({
  agents: [echo, clerk, memory, splitter, boss],
  migrations: { refunds: "create table refunds (reason text, cents integer)" },
});
