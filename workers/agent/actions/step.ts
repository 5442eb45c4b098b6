import { isGraphBubbleUp } from "@langchain/langgraph";
import { asStored } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { uniqueKey, type Frame } from "../frame.ts";
import { perform } from "./perform.ts";

/** Computes a value once for the task. It reaches Postgres before any effect that follows it. */
export function step(frame: Frame, name: string, compute: () => unknown): Promise<unknown> {
  const key = uniqueKey(frame, `step/${name}`, "give each step its own name");
  const live = (inside: Frame): Promise<unknown> => runStep(inside, name, compute);
  return perform(frame, { key, kind: "step", name, live });
}

async function runStep({ run, within }: Frame, name: string, compute: () => unknown): Promise<unknown> {
  const { playback } = run.runtime;
  const span = run.recorder.begin("step", name, {});
  const usesContext = (): boolean | undefined => within.at(-1)?.usesContext;
  try {
    const value = asStored(await (playback ? playback.step(name, compute) : compute()));
    // A copy, because the agent may change its value before the span is written.
    span.end({ output: structuredClone(value), usesContext: usesContext() });
    run.journal.saveSoon();
    return value;
  } catch (error) {
    const failure = { code: "step_error", message: messageOf(error) };
    span.end(isGraphBubbleUp(error) ? { cutOff: true } : { error: failure, usesContext: usesContext() });
    throw error;
  }
}
