import { Message } from "../../../sdk/client/schemas.ts";
import type { Handoff } from "../../../sdk/context.ts";
import { asStored, fingerprint } from "../../../shared/db/json.ts";
import { contentKey, suspend, suspendIfCaught, type Frame } from "../frame.ts";
import { never, type Run } from "../run.ts";

export async function ask(frame: Frame, text: string, data?: unknown): Promise<Message> {
  if (frame.run.over) return never();
  const paused = suspendIfCaught(frame);
  if (paused) return paused;
  const question = Message.parse(asStored({ text, data }));
  // With its data, or parallel questions of the same words could get each other's answers.
  const key = contentKey(frame, "ask", question.data === undefined ? text : [text, question.data]);
  return answerOrWait(frame.run, key, question) ?? suspend(frame, key);
}

/** The answer to the question under `key`. If there is none yet, the run's pause will wait for it. */
export function answerOrWait(run: Run, key: string, request: Message): Message | undefined {
  const wait = run.memory.waits.get(key);
  if (wait?.state === "answered") return Message.parse(wait.result);
  run.waitFor(wait?.id ?? { kind: "question", key, fingerprint: fingerprint(request.text), request });
  return undefined;
}

/** Every question of the task that has been answered, under this agent or an earlier one. */
export function answersSoFar({ request, memory }: Run): Handoff["answers"] {
  const own = [...memory.waits.values()].flatMap((wait) =>
    wait.kind === "question" && wait.state === "answered"
      ? [{ question: wait.request.text, answer: Message.parse(wait.result) }]
      : [],
  );
  return [...(request.handedOver?.answers ?? []), ...own];
}
