import { Command } from "@langchain/langgraph";
import { z } from "zod";
import { Message } from "../../../sdk/client/schemas.ts";
import { asStored } from "../../../shared/db/json.ts";
import { answerOrWait } from "../actions/ask.ts";
import type { Run } from "../run.ts";
import { FLEET_WAIT } from "./graph-run.ts";

// A graph's own interrupt() is a question, and its answer is given back by the interrupt's id.

const KEY = "interrupt/";
const Interrupted = z.object({ __interrupt__: z.array(z.object({ id: z.string(), value: z.unknown().optional() })) });
const Worded = z.union([
  z.string(),
  z.object({ question: z.string() }).transform(({ question }) => question),
  z.object({ text: z.string() }).transform(({ text }) => text),
  z.object({ message: z.string() }).transform(({ message }) => message),
]);

/** The input that resumes a graph. Each answer is given once: LangGraph would hand a repeat to the node's next question. */
export function resumeInput(run: Run): Command | null {
  const resume: Record<string, unknown> = {};
  for (const { key, state, result } of run.memory.waits.values()) {
    if (!key.startsWith(KEY) || state !== "answered" || run.memory.steps.has(key)) continue;
    const { text, data } = Message.parse(result);
    resume[key.slice(KEY.length)] = data ?? text;
    run.remember(key, undefined, "pause");
  }
  return Object.keys(resume).length > 0 ? new Command({ resume }) : null;
}

/** Whether the graph stopped at an interrupt. Those that are its own become questions. */
export function noteInterrupts(run: Run, state: unknown): boolean {
  const interrupts = Interrupted.safeParse(state).data?.__interrupt__;
  for (const { id, value } of interrupts ?? []) {
    if (id.startsWith(FLEET_WAIT)) continue;
    const text = Worded.safeParse(value).data ?? JSON.stringify(value ?? null);
    const data = typeof value === "string" ? undefined : asStored(value);
    if (answerOrWait(run, `${KEY}${id}`, { text, data }))
      throw new Error(`The graph did not take the answer to: ${text}`);
  }
  return interrupts !== undefined;
}
