import { z } from "zod";
import { defineAgent, defineTool, TaskError } from "../../sdk/index.ts";

export const allowHosts = [{ range: "127.0.0.1/32" }];

const refund = defineTool({
  name: "refund",
  description: "Refund an order",
  kind: "write",
  input: z.object({ cents: z.int() }),
  output: z.object({ cents: z.int() }),
  approval: { summary: ({ cents }) => `Refund ${cents}` },
  run: (input) => input,
});

export const agents = [
  defineAgent({ name: "parrot", description: "Repeats", run: ({ text }) => text }),
  defineAgent({
    name: "planner",
    description: "Drafts, asks and finishes",
    async run(ctx) {
      ctx.artifact({ name: "plan", text: "draft" });
      const city = await ctx.ask("Which city?");
      ctx.artifact({ name: "plan", text: `to ${city.text}` });
      for (const word of ["Off ", "to ", city.text]) ctx.write(word);
    },
  }),
  defineAgent({
    name: "clerk",
    description: "Refunds",
    tools: [refund],
    run: async (ctx) => `Refunded ${(await ctx.call(refund, { cents: 900 })).cents}`,
  }),
  defineAgent({
    name: "boss",
    description: "Delegates",
    delegates: ["clerk"],
    run: async (ctx) => (await ctx.delegate("clerk", "refund")).state,
  }),
  defineAgent({
    name: "broken",
    description: "Fails",
    run() {
      throw new TaskError("No such order");
    },
  }),
];
