import { TaskError, type Agent, type Failure } from "../../../sdk/index.ts";
import { dataToParse, describeFaults, faultIn, unfitRequest } from "../../../shared/agents/index.ts";
import { asStored, toJson } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { checkSize, LIMITS } from "../limits.ts";
import type { Answer, Execute } from "../run/run-task.ts";
import type { Run } from "../run/run.ts";

// Both ends of a typed agent's task, in each of the three forms: `accepts` before its code runs, and `returns` after.

/** Parses the request's data anew for each run, since what `accepts` makes of it need not be JSON. */
export function accepting({ name, accepts }: Agent, execute: Execute): Execute {
  if (!accepts) return execute;
  return async (run) => {
    const { request } = run;
    const { data, error } = await accepts.safeParseAsync(dataToParse(accepts, request.data));
    if (!error) {
      run.accepted = { ...request, data };
      return execute(run);
    }
    return refuseRequest(run, {
      code: "invalid_data",
      message: unfitRequest(name, request.data, describeFaults(error)),
    });
  };
}

export function refuseRequest(run: Run, failure: Failure): Promise<never> {
  if (wasBegunByOtherCode(run)) return run.holdForOtherCode(failure);
  throw new TaskError(failure.message, { state: "rejected", code: failure.code });
}

/** Then a deploy has narrowed a schema under a task that has acted or waited, which must not end it. */
function wasBegunByOtherCode({ stored: { steps, effects, waits }, build }: Run): boolean {
  return effects.length + waits.size > 0 && ![...steps.values()].some((step) => step.build === build);
}

/**
 * The end of a task whose agent gave `value`. Without `returns` that is the answer. With it the value is the data, and
 * the answer is `words`, or else the data's JSON, so that a caller who reads only text learns the result too.
 */
export async function answerWith(run: Run, value: unknown, words = ""): Promise<Answer> {
  const { name, returns } = run.agent;
  if (!returns) return keepPromise(run, undefined).then(() => ({ answer: value }));
  checkSize(LIMITS.data, value);
  const parsed = await returns.safeParseAsync(value);
  if (parsed.error) throw unfitResult(name, name, describeFaults(parsed.error));
  return answerWithData(run, parsed.data, words);
}

export async function answerWithData(run: Run, value: unknown, words: string): Promise<Answer> {
  const data = asJson(run.agent.name, value);
  await keepPromise(run, data);
  return { answer: words || textOf(data), data };
}

function asJson(agent: string, value: unknown): unknown {
  checkSize(LIMITS.data, value);
  try {
    return asStored(value);
  } catch (error) {
    throw unfitResult(agent, agent, `It is not JSON: ${messageOf(error)}`);
  }
}

function textOf(data: unknown): string {
  return typeof data === "string" ? data : data === undefined ? "" : toJson(data);
}

/** A caller was promised what the agent that it asked returns, whichever agent the task has been handed to since. */
async function keepPromise(run: Run, data: unknown): Promise<void> {
  const { entryAgent } = run.claim.task;
  if (entryAgent === run.agent.name) return;
  const promised = (await run.read(run.runtime.registry.agent(entryAgent)))?.returns;
  const fault = promised && faultIn(promised, data);
  if (fault) throw unfitResult(run.agent.name, entryAgent, fault);
}

export function unfitResult(agent: string, owner: string, fault: string): TaskError {
  const whose = agent === owner ? "it" : `${owner}, which the task was sent to,`;
  return new TaskError(`The result of ${agent} does not fit what ${whose} returns. ${fault}`, {
    code: "invalid_result",
  });
}
