import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { defineAgent, defineConfig, defineTool } from "taskfleet";
import { z } from "zod";
import { storedModel } from "./stored-model.ts";

const refund = defineTool({
  name: "refund",
  description: "Refund an order",
  kind: "write",
  input: z.object({ orderId: z.int(), cents: z.int().positive() }),
  output: z.object({ refundId: z.int() }),
  approval: { summary: ({ orderId, cents }) => `Refund $${(cents / 100).toFixed(2)} of order ${orderId}` },
  async run({ orderId, cents }, { db }) {
    const insert = `insert into refunds (order_id, cents) values ($1, $2) returning id as "refundId"`;
    return (await db.query<{ refundId: number }>(insert, [orderId, cents])).rows[0]!;
  },
});

const refunds = defineAgent({
  name: "refunds",
  description: "Refunds orders",
  tools: [refund],
  async run(ctx) {
    const { text } = await generateText({
      // It reads OPENAI_API_KEY, and OPENAI_BASE_URL if that is set.
      model: storedModel(ctx, "reply", openai.chat("gpt-5-mini")),
      system: "Refund what the customer asks for.",
      prompt: ctx.text,
      tools: {
        refund: tool({
          description: refund.description,
          inputSchema: refund.input,
          // The id comes from a stored reply, so the key is the same in every run. Some providers reuse ids in later replies.
          execute: (input, { toolCallId, messages }) =>
            ctx.call(refund, input, { key: `${messages.length} ${toolCallId}` }),
        }),
      },
      stopWhen: stepCountIs(8),
      // The fleet makes further attempts itself.
      maxRetries: 0,
      abortSignal: ctx.signal,
    });
    return text;
  },
});

export default defineConfig({
  agents: [refunds],
  migrations: {
    "001-refunds": "create table refunds (id serial primary key, order_id int not null, cents int not null)",
  },
});
