import { Command } from "@langchain/langgraph";
import { z } from "zod";
import { Message } from "../../../sdk/client/schemas.ts";
import { INTERRUPT_CHANNEL } from "../../../shared/checkpoints/index.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import type { StoredWait } from "../../../shared/tasks/index.ts";
import { asShown } from "../as-shown.ts";
import { answerOrWait } from "../context/ask.ts";
import { reportUnread } from "../context/read-files.ts";
import { changedInterrupt, quoted } from "../history/divergence.ts";
import { noteAt } from "../history/stored-state.ts";
import { never, type Run } from "../run/run.ts";
import { reviewIn } from "./reviews/review-forms.ts";
import { QUESTION_KEY as KEY, undecidedIn, type Reviews } from "./reviews/reviews.ts";
import type { GraphCheckpoints } from "./stored-checkpoints.ts";

// A graph's own interrupt() is a question, and its answer is given back by the interrupt's id. That id stands only for
// a place in a node, where other code may ask something else. So a build that has not asked the question itself first
// runs without the answer, and is given it by the next run if it asks the same. One that asks for a review of tool
// calls is no question, and is left to `Reviews`.

/** Marks the interrupts that the fleet's own waits throw. */
export const FLEET_WAIT = "taskfleet:";

const StoppedState = z.object({
  [INTERRUPT_CHANNEL]: z.array(
    z.object({ id: z.string(), value: z.unknown().optional(), response_schema: z.unknown().optional() }),
  ),
});
const Worded = z.union([
  z.string(),
  z.object({ question: z.string() }).transform(({ question }) => question),
  z.object({ text: z.string() }).transform(({ text }) => text),
  z.object({ message: z.string() }).transform(({ message }) => message),
]);

type Question = Extract<StoredWait, { kind: "question" }>;

/** The note that this build asks the question under `key`. */
const askedHere = ({ build }: Run, key: string): string => `asked/${fingerprint([key, build])}`;

/**
 * The answers that the graph has not been given. Each is given only once, because LangGraph matches answers by
 * position, and would hand a repeated one to the node's next question.
 */
function ungiven({ stored }: Run): Question[] {
  return [...stored.waits.values()]
    .filter((wait) => wait.kind === "question")
    .filter(({ key, state }) => key.startsWith(KEY) && state === "answered" && !stored.steps.has(key))
    .filter((wait) => !undecidedIn(wait));
}

function unverified(run: Run): Question[] {
  return ungiven(run).filter(({ key }) => !run.stored.steps.has(askedHere(run, key)));
}

/** The input that resumes a graph. */
export async function resumeInput(run: Run, checkpoints: GraphCheckpoints, reviews: Reviews): Promise<Command | null> {
  await bindUnverified(run, checkpoints);
  await reviews.guard(() => checkpoints.interrupted());
  if (unverified(run).length > 0) return null;
  const resume = reviews.takeAnswers();
  for (const { key, result } of ungiven(run)) {
    const { text, data, files = [] } = Message.parse(result);
    const reason = "this question takes only text or data, so send the file in a new message";
    reportUnread(
      run,
      files.map(({ name = "unnamed" }) => ({ name, reason })),
    );
    resume[key.slice(KEY.length)] = data === undefined ? text : data;
    run.note(key, undefined, "pause");
  }
  return Object.keys(resume).length === 0 ? null : new Command({ resume });
}

/** Keeps a node that is run without its answer from acting or ending, in case it does not ask at all. */
async function bindUnverified(run: Run, checkpoints: GraphCheckpoints): Promise<void> {
  const questions = unverified(run);
  if (questions.length === 0) return;
  const interrupted = await checkpoints.interrupted();
  for (const { key, request } of questions) {
    const askers = interrupted.filter(({ interrupts }) => interrupts.includes(key.slice(KEY.length)));
    // An earlier run may have given this answer and then crashed, since that is noted only at a pause. If the node that
    // asked has finished since, there is nothing left to verify.
    if (askers.length === 0 || askers.some(({ finished }) => finished))
      run.note(askedHere(run, key), undefined, "replay");
    else for (const { graphTask } of askers) run.history.timeline(graphTask).bind(key, `asked ${quoted(request.text)}`);
  }
}

/** Whether the graph stopped at an interrupt. Those that are its own become questions or approvals. */
export async function noteInterrupts(run: Run, state: unknown, reviews: Reviews): Promise<boolean> {
  const interrupts = StoppedState.safeParse(state).data?.[INTERRUPT_CHANNEL];
  const withheld = unverified(run);
  const raised = new Map<string, unknown>();
  let hasAnswer = false;
  for (const { id, value, response_schema } of interrupts?.filter((each) => !each.id.startsWith(FLEET_WAIT)) ?? []) {
    const asked = run.stored.waits.get(`${KEY}${id}`);
    const review = asked && !undecidedIn(asked) ? undefined : reviewIn(value, response_schema);
    if (!review) raised.set(`${KEY}${id}`, value);
    else if (await reviews.raised(id, review)) hasAnswer = true;
  }
  if (withheld.length > 0) {
    for (const wait of withheld) await verify(run, wait, raised);
    run.end({ type: "release" });
    return never();
  }
  if (hasAnswer) return run.runAgain().then(never);
  for (const [key, value] of raised) {
    const question = questionOf(asShown(value));
    if (!run.stored.waits.has(key)) run.note(askedHere(run, key), undefined, "pause");
    if (answerOrWait(run, key, question)) throw new Error(`The graph did not take the answer to: ${question.text}`);
  }
  return interrupts !== undefined;
}

function questionOf(value: unknown): Message {
  const text = Worded.safeParse(value).data ?? JSON.stringify(value ?? null);
  return { text, data: typeof value === "string" ? undefined : asStored(value) };
}

/**
 * Compares what the node asks now with what the person answered. A question with the time in it differs in every run,
 * although the code is the same. So after a first difference the node is run once more. If it then asks the same new
 * question again, the code has changed, and the task is held.
 */
async function verify(run: Run, { key, request }: Question, raised: Map<string, unknown>): Promise<void> {
  const now = raised.has(key) ? questionOf(asShown(raised.get(key))) : undefined;
  const print = fingerprint(asStored(now));
  const earlierKey = `${askedHere(run, key)}/earlier`;
  const earlier = noteAt(run.stored, earlierKey);
  // A question that 0.1.0 stored has {} for each Map and Set.
  const wasEmptied = (): boolean =>
    JSON.stringify(request).includes("{}") && fingerprint(questionOf(raised.get(key))) === fingerprint(request);
  const isSame = print === fingerprint(request) || wasEmptied();
  if (!isSame && !earlier) return run.note(earlierKey, print, "replay");
  if (!isSame && earlier?.value === print) {
    return run.holdForOtherCode(changedInterrupt(request.text, now?.text));
  }
  run.note(askedHere(run, key), undefined, "replay");
}
