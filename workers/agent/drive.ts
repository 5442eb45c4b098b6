import { TaskError } from "../../sdk/index.ts";
import { messageOf } from "../../shared/errors.ts";
import { owning } from "../../shared/strays.ts";
import type { RunOutcome } from "../../shared/tasks/index.ts";
import type { Execute } from "./forms/prepare-agent.ts";
import { passedOver } from "./history/divergence.ts";
import { outcomeOfError } from "./run-failure.ts";
import type { Run } from "./run.ts";

/** Runs an agent's code, and ends the run as that code does. A cancel, a deadline or a wait may end it first. */
export async function drive(run: Run, execute: Execute): Promise<void> {
  try {
    const result = await Promise.race([owning(run.strays, () => execute(run)), run.strays.fatal]);
    if (result === "paused") return await run.pauseWhenQuiet();
    await Promise.race([run.strays.fatal, run.conclude("end", () => completed(run, result.answer))]);
  } catch (error) {
    await fail(run, error);
  }
}

function completed({ journal, agent }: Run, answer: unknown): RunOutcome {
  if (typeof answer !== "string") {
    const message = `The answer of ${agent.name} must be a string, and is of type ${typeof answer}. Send data with ctx.artifact()`;
    throw new TaskError(message, { code: "invalid_answer" });
  }
  journal.completeAnswer(answer);
  return { type: "end", state: "completed", text: answer };
}

async function fail(run: Run, error: unknown): Promise<void> {
  if (run.over) return;
  const outcome = outcomeOfError(error);
  const { task, terms } = run.claim;
  const { traceId, id: taskId, agent } = task;
  if (outcome.type === "error") run.runtime.log.warn({ err: error, traceId, taskId, agent }, "an agent threw");
  await run.close();
  for (const timeline of run.history.open) if (timeline.unclaimed) timeline.doubt();

  // New code that cannot get through an old history must not be the end of the task.
  if (outcome.type === "end" || (outcome.type === "error" && task.failures + 1 >= terms.attempts)) {
    for (const timeline of run.history.open) {
      const unclaimed = timeline.unclaimed?.build === run.build ? undefined : await timeline.fit();
      if (unclaimed) await run.diverge(unclaimed, passedOver(unclaimed, `fail (${messageOf(error).slice(0, 500)})`));
    }
    await run.close();
  }
  if (run.over) return;
  const final = run.history.open.map((timeline) => timeline.forget(error)).includes(true);
  if (final && outcome.type === "error") run.end({ type: "end", state: "failed", error: outcome.error, final });
  else run.end(outcome.type === "end" ? { ...outcome, final } : outcome);
}
