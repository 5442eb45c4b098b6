import { Message } from "../../../sdk/client/schemas.ts";
import type { Handoff } from "../../../sdk/context.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { correctionOf } from "../../../shared/tools/index.ts";
import type { OpenWait } from "../history/entry.ts";
import { checkSize, LIMITS } from "../limits.ts";
import type { Run } from "../run/run.ts";
import { contentKey, suspend, uniqueKey, type Frame } from "./frame.ts";
import { perform } from "./perform.ts";

export async function ask(
  frame: Frame,
  text: string,
  options: { data?: unknown; key?: string } = {},
): Promise<Message> {
  // `waitFor` decides. Until then the question may be one that was asked before there was a limit.
  if (frame.run.stored.waits.size === 0) checkSize(LIMITS.question, [text, options.data]);
  const question = Message.parse(asStored({ text, data: options.data }));
  // The key covers the question's data too. Otherwise two questions with the same words, asked in parallel, could get
  // each other's answers.
  const content = question.data === undefined ? text : [text, question.data];
  const byWords = contentKey(frame, "ask", content);
  // A deploy may give a key to a question that a task has already asked without one.
  const isKeyed = options.key !== undefined && !frame.run.stored.waits.has(byWords);
  const key = isKeyed ? uniqueKey(frame, `question/${options.key}`, "give each question its own { key }") : byWords;
  const asked = frame.run.stored.waits.get(key);
  if (asked && asked.fingerprint !== fingerprint(question.text)) frame.run.history.timelineOf(key).noteDeviation();
  const live = (inside: Frame): Promise<never> => suspend(inside, key, waitFor(frame.run, key, question));
  return Message.parse(await perform(frame, { key, kind: "question", live }));
}

/** For a question that is no call to `ctx`: its answer. If there is none yet, the run's pause will wait for it. */
export function answerOrWait(run: Run, key: string, request: Message): Message | undefined {
  const wait = run.stored.waits.get(key);
  if (wait?.state === "answered") return Message.parse(wait.result);
  run.waitFor(waitFor(run, key, request));
  return undefined;
}

function waitFor({ stored }: Run, key: string, request: Message): OpenWait {
  const asked = stored.waits.get(key);
  if (asked) return asked.id;
  checkSize(LIMITS.question, [request.text, request.data]);
  return { kind: "question", key, fingerprint: fingerprint(request.text), request };
}

/** Every question of the task that has been answered, and every correction, under this agent or an earlier one. */
export function answersSoFar({ request, stored }: Run): Handoff["answers"] {
  const own = [...stored.waits.values()].flatMap((wait) => {
    if (wait.kind === "approval") {
      const answer = correctionOf(wait.request, wait.state, wait.result);
      return answer ? [{ question: wait.request.summary, answer }] : [];
    }
    const isAnswered = wait.kind === "question" && wait.state === "answered";
    return isAnswered ? [{ question: wait.request.text, answer: Message.parse(wait.result) }] : [];
  });
  return [...(request.handedOver?.answers ?? []), ...own];
}
