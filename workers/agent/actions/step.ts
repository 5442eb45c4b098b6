import { isGraphBubbleUp } from "@langchain/langgraph";
import { asStored } from "../../../shared/db/json.ts";
import { messageOf } from "../../../shared/describe-error.ts";
import { uniqueKey, type Frame } from "../frame.ts";
import { never } from "../run.ts";

/** Computes a value once for the task. It reaches Postgres before any effect that follows it. */
export async function step(frame: Frame, name: string, compute: () => unknown): Promise<unknown> {
  const { run } = frame;
  if (run.over) return never();
  const key = await uniqueKey(frame, `step/${name}`, "give each step its own name");
  const stored = run.memory.steps.get(key);
  if (stored) return stored.value;

  const { frames, playback } = run.runtime;
  const release = run.hold();
  const span = run.recorder.begin("step", name, {});
  const entered = { name, release, usesContext: false };
  try {
    const inside = { ...frame, steps: [...frame.steps, entered] };
    const value = asStored(await frames.run(inside, playback ? () => playback.step(name, compute) : compute));
    if (run.over) return await never();
    // A copy, because the agent may change its value before the row is written.
    const output = structuredClone(value);
    run.remember(key, output, "replay");
    span.end({ output, usesContext: entered.usesContext });
    run.journal.saveSoon();
    return value;
  } catch (error) {
    const failure = { code: "step_error", message: messageOf(error) };
    span.end(isGraphBubbleUp(error) ? { cutOff: true } : { error: failure, usesContext: entered.usesContext });
    throw error;
  } finally {
    release();
  }
}
