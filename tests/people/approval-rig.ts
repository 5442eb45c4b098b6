import { z } from "zod";
import { defineAgent, defineTool, type Tool } from "../../sdk/index.ts";

const input = z.object({
  invoice: z.string(),
  cents: z.number(),
  payee: z.object({ name: z.string(), ibans: z.array(z.string()) }).optional(),
  memo: z.string().optional(),
});
type Rule = Tool<typeof input>["approval"];

export const FINANCE = { role: "finance" };
export const ASKED = { invoice: "A-1", cents: 6_000, payee: { name: "Ann", ibans: ["DE1", "DE2"] } };

/** It answers with what it was run with. The memo `throw` leaves its outcome unknown, and `hang` holds it up. */
export function refundTool(name: string, approval: Rule, ran: unknown[] = []): Tool {
  return defineTool({
    name,
    description: "Refund an invoice",
    kind: "external",
    input,
    output: z.looseObject({}),
    approval,
    async run(given, { signal }) {
      ran.push(given);
      if (given.memo === "throw") throw new Error("The bank hung up");
      if (given.memo === "hang") await new Promise((_resolve, reject) => signal.addEventListener("abort", reject));
      return given;
    },
  });
}

/** Calls the tool that its text names, with its data. */
export function clerkWith(tools: Tool[]) {
  return defineAgent({
    name: "clerk",
    description: "Refunds",
    tools,
    async run(ctx) {
      const tool = tools.find(({ name }) => name === ctx.text)!;
      return JSON.stringify(await ctx.call(tool, z.looseObject({}).parse(ctx.data)));
    },
  });
}
