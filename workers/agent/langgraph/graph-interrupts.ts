import { Command } from "@langchain/langgraph";
import { z } from "zod";
import { Message } from "../../../sdk/client/schemas.ts";
import { asStored, fingerprint } from "../../../shared/db/json.ts";
import { answerOrWait } from "../context/ask.ts";
import { changedInterrupt, quoted } from "../history/divergence.ts";
import { noteAt, type StoredWait } from "../history/stored-state.ts";
import { reportUnread } from "../models/prompt/omissions.ts";
import { never, type Run } from "../run/run.ts";
import { findInterrupted } from "./checkpoints/read-checkpoints.ts";

// A graph's own interrupt() is a question, and its answer is given back by the interrupt's id. That id stands only for
// a place in a node, where other code may ask something else. So a build that has not asked the question itself first
// runs without the answer, and is given it by the next run if it asks the same.

/** Marks the interrupts that the fleet's own waits throw. */
export const FLEET_WAIT = "taskfleet:";

const KEY = "interrupt/";
const Interrupted = z.object({ __interrupt__: z.array(z.object({ id: z.string(), value: z.unknown().optional() })) });
const Worded = z.union([
  z.string(),
  z.object({ question: z.string() }).transform(({ question }) => question),
  z.object({ text: z.string() }).transform(({ text }) => text),
  z.object({ message: z.string() }).transform(({ message }) => message),
]);

type Question = Extract<StoredWait, { kind: "question" }>;

/** The note that this build asks the question under `key`. */
const askedHere = ({ build }: Run, key: string): string => `asked/${fingerprint([key, build])}`;

/** Each answer is given once: LangGraph would hand a repeat to the node's next question. */
function ungiven({ memory }: Run): Question[] {
  return [...memory.waits.values()]
    .filter((wait) => wait.kind === "question")
    .filter(({ key, state }) => key.startsWith(KEY) && state === "answered" && !memory.steps.has(key));
}

function unverified(run: Run): Question[] {
  return ungiven(run).filter(({ key }) => !run.memory.steps.has(askedHere(run, key)));
}

/** The input that resumes a graph. */
export async function resumeInput(run: Run): Promise<Command | null> {
  if (run.runtime.rehearsal) return null;
  await bindUnverified(run);
  const answered = ungiven(run);
  if (answered.length === 0 || unverified(run).length > 0) return null;
  const resume: Record<string, unknown> = {};
  for (const { key, result } of answered) {
    const { text, data, files = [] } = Message.parse(result);
    const reason = "this question takes only text or data, so send the file in a new message";
    reportUnread(
      run,
      files.map(({ name = "unnamed" }) => ({ name, reason })),
    );
    resume[key.slice(KEY.length)] = data ?? text;
    run.remember(key, undefined, "pause");
  }
  return new Command({ resume });
}

/** Keeps a node that is run without its answer from acting or ending, in case it does not ask at all. */
async function bindUnverified(run: Run): Promise<void> {
  const questions = unverified(run);
  if (questions.length === 0) return;
  const interrupted = await run.read(findInterrupted(run.runtime.db, run.claim.task.scope));
  for (const { key, request } of questions) {
    const askers = interrupted.filter(({ interrupts }) => interrupts.includes(key.slice(KEY.length)));
    // That an answer was given is noted only at a pause, and the run that gave this one may have ended otherwise.
    if (askers.length === 0 || askers.some(({ finished }) => finished))
      run.remember(askedHere(run, key), undefined, "replay");
    else for (const { graphTask } of askers) run.history.timeline(graphTask).bind(key, `asked ${quoted(request.text)}`);
  }
}

/** Whether the graph stopped at an interrupt. Those that are its own become questions. */
export async function noteInterrupts(run: Run, state: unknown): Promise<boolean> {
  const interrupts = Interrupted.safeParse(state).data?.__interrupt__;
  const withheld = unverified(run);
  const raised = new Map(
    interrupts
      ?.filter(({ id }) => !id.startsWith(FLEET_WAIT))
      .map(({ id, value }) => [`${KEY}${id}`, questionOf(value)]),
  );
  if (withheld.length > 0) {
    for (const wait of withheld) await verify(run, wait, raised.get(wait.key));
    run.end({ type: "release" });
    return never();
  }
  for (const [key, question] of raised) {
    if (!run.memory.waits.has(key)) run.remember(askedHere(run, key), undefined, "pause");
    if (answerOrWait(run, key, question)) throw new Error(`The graph did not take the answer to: ${question.text}`);
  }
  return interrupts !== undefined;
}

function questionOf(value: unknown): Message {
  const text = Worded.safeParse(value).data ?? JSON.stringify(value ?? null);
  return { text, data: typeof value === "string" ? undefined : asStored(value) };
}

/** A question with the time in it differs on every run, whatever the code. One that differs twice alike has been changed. */
async function verify(run: Run, { key, request }: Question, now: Message | undefined): Promise<void> {
  const print = fingerprint(asStored(now));
  const earlierKey = `${askedHere(run, key)}/earlier`;
  const earlier = noteAt(run.memory, earlierKey);
  const isSame = print === fingerprint(request);
  if (!isSame && !earlier) return run.remember(earlierKey, print, "replay");
  if (!isSame && earlier?.value === print) {
    return run.giveUpAsMisfit(changedInterrupt(request.text, now?.text));
  }
  run.remember(askedHere(run, key), undefined, "replay");
}
