import type { AgentContext } from "../../../sdk/index.ts";
import type { Chase } from "../script.ts";
import { tools } from "./tools.ts";

/** The one piece of code that differs between the builds. */
export async function chase(ctx: AgentContext, { label, reworded }: Chase, isReworded: boolean): Promise<string> {
  const mail = `${label}/mailed=${isReworded && reworded === "mail" ? "kindly-pay" : "please-pay"}`;
  const question = isReworded && reworded === "question" ? `${label}?` : label;

  await ctx.call(tools.outside, { label: mail }, { key: "mail" });
  const { text } = await ctx.ask(question);
  const closing = `${label}/closed=${text}`;
  await ctx.call(tools.write, { label: closing }, { key: "close" });
  return [mail, closing, text].join("+");
}
