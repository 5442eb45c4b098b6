import { randomInt, randomUUID } from "node:crypto";
import { SimpleChatModel } from "@langchain/core/language_models/chat_models";
import { z } from "zod";
import type { AgentContext } from "../../../sdk/index.ts";
import { SIGNAL_TIMEOUT_MS, type Reminder, type Race, type Script, type SignalWait } from "../script.ts";
import { moment, quote, tools } from "./tools.ts";

const SIDES = ["left", "right"];

class Declined extends Error {}

/** A chat model that never says the same thing twice. */
export class RandomModel extends SimpleChatModel {
  _llmType(): string {
    return "random";
  }

  async _call(): Promise<string> {
    await moment();
    return randomUUID().slice(0, 8);
  }
}

/**
 * Code that is not deterministic. It takes the same path again only if a replay gives it the same results in the same
 * order.
 */
export async function race(ctx: AgentContext, { label, between }: Race): Promise<string> {
  const done: string[] = [];
  const record = async (part: string, key = part): Promise<void> => {
    await ctx.call(tools.write, { label: `${label}/${part}` }, { key: `${label}/${key}` });
    done.push(`${label}/${part}`);
  };
  const run = async (side: string): Promise<string> => {
    if (between === "calls") return (await ctx.call(quote, { label, side })).side;
    const script: Script = { label: side, stages: [], words: 0 };
    return (await ctx.delegate("function", JSON.stringify(script), { key: `${label}/${side}` })).text.trim();
  };

  // The winner's name is part of the call's key. If a replay picked the other winner, the ledger would see a new call
  // and book a second time, so only the recorded order prevents a duplicate here.
  await record(`booked=${await Promise.race(SIDES.map(run))}`);
  await record(`noted=${(await ctx.model.invoke(`Write a note on ${label}`)).text}`, "noted");
  try {
    await ctx.step(`${label}/charge`, () => {
      if (randomInt(2) === 0) throw new Declined("The card was declined");
    });
  } catch (error) {
    if (!(error instanceof Declined)) throw error;
    await record("refunded");
  }
  const answer = await ctx.ask(label);
  return [...done, answer.text].join("+");
}

/** The drill's processes and its Postgres share one clock, so the task itself can tell if it was woken early. */
export async function sleep(ctx: AgentContext, { label, ms }: { label: string; ms: number }): Promise<string> {
  const before = await ctx.step(`${label}/before`, Date.now);
  await ctx.sleep(label, ms);
  const sleptMs = (await ctx.step(`${label}/after`, Date.now)) - before;
  return sleptMs >= ms ? label : `woke-after-${sleptMs}-of-${ms}-ms`;
}

/** The outcome is part of the call's key, so a replay that came to the other outcome would write a second time. */
export async function awaitSignal(ctx: AgentContext, { label }: SignalWait): Promise<string> {
  ctx.think(label);
  const signal = await ctx.waitFor(label, { timeoutMs: SIGNAL_TIMEOUT_MS, schema: z.literal(label) });
  const outcome = `${label}/got=${signal ? "signal" : "timeout"}`;
  return (await ctx.call(tools.write, { label: outcome }, { key: outcome })).label;
}

/** The one piece of code that differs between the builds. */
export async function reminder(ctx: AgentContext, { label, reworded }: Reminder, isReworded: boolean): Promise<string> {
  const mail = `${label}/mailed=${isReworded && reworded === "mail" ? "kindly-pay" : "please-pay"}`;
  const question = isReworded && reworded === "question" ? `${label}?` : label;

  await ctx.call(tools.outside, { label: mail }, { key: "mail" });
  const { text } = await ctx.ask(question);
  const closing = `${label}/closed=${text}`;
  await ctx.call(tools.write, { label: closing }, { key: "close" });
  return [mail, closing, text].join("+");
}
