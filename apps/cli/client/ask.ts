import { randomUUID } from "node:crypto";
import type { Client, Task } from "../../../sdk/client/index.ts";
import { converse, type ConverseOptions } from "./converse.ts";
import { note, print, printJson, shellWord } from "./print.ts";
import { openKeyboard, readText } from "./prompts.ts";
import { exitCodeOf } from "./run.ts";
import { describeWait, waitReasonOf } from "./tasks.ts";

interface ChatOptions {
  agent?: string;
  context?: string;
  metadata?: Record<string, unknown>;
  verbose?: boolean;
  json?: boolean;
}

/** How long a task may be unclaimed before the user is told if no worker is there. */
const NO_WORKER_CHECK_MS = 2_000;
const INTERRUPTED = 130;

export async function askCommand(
  client: Client,
  words: string[],
  options: ChatOptions & { task?: string; question?: string; data?: { value: unknown }; timeout?: number },
): Promise<number> {
  const { agent, context: contextId, metadata, verbose, json, timeout } = options;
  const message = { text: words.join(" "), data: options.data?.value };
  const signal = timeout === undefined ? undefined : AbortSignal.timeout(Math.ceil(timeout * 1000));
  const task = await (options.task
    ? client.get(options.task)
    : client.submit({ ...message, agent, contextId, metadata }));
  const questionId = options.question ?? task.questionId ?? undefined;
  const asks = questionId === task.questionId;
  // If the task does not show the question, the answer is sent anyway. It may be open all the same, and otherwise the
  // gateway's error says why it cannot be taken.
  if (options.task && !asks) await client.answer(task.id, { ...message, questionId });

  const keyboard = process.stdin.isTTY && !json ? openKeyboard() : undefined;
  const converseOptions = {
    keyboard,
    json,
    verbose,
    signal,
    answer: options.task && asks ? { questionId, ...message } : undefined,
  };
  const left = await attend(client, task.id, converseOptions).finally(() => keyboard?.close());
  if (json) printJson(left);
  else await explain(client, left);
  return exitCodeOf(left.state);
}

export async function chatCommand(
  client: Client,
  { agent, context, metadata, verbose, json }: ChatOptions,
): Promise<void> {
  const contextId = context ?? randomUUID();
  const name = agent ?? (await client.agents())[0]?.name ?? "the fleet";
  note(`Talking to ${name}. Ctrl-D ends it, and --context ${shellWord(contextId)} takes it up again.`);
  const keyboard = openKeyboard();
  try {
    for (let text = await readText(keyboard); text !== undefined; text = await readText(keyboard)) {
      const { id } = await client.submit({ text, agent, contextId, metadata });
      const left = await attend(client, id, { keyboard, verbose, json });
      if (json) console.log(JSON.stringify(left));
      else await explain(client, left);
    }
  } finally {
    keyboard.close();
  }
}

async function noteWhyIdle(client: Client, taskId: string): Promise<void> {
  const task = await client.get(taskId);
  const reason = await waitReasonOf(client, task);
  if (reason === "no-worker") note(`No worker is running ${task.agent}; the task waits for one.`);
  if (reason === "incompatible") note(`The task is held. ${task.error?.message}.`);
  if (task.waiting && (reason === "sleep" || reason === "signal" || reason === "limit"))
    note(`The task waits for ${describeWait(reason, task.waiting)}.`);
  if (reason === "paused") note(`${task.agent} is paused; the task waits until it is resumed.`);
}

/** Converses, and says what is going on if the task cannot start or the user gives up. */
async function attend(client: Client, taskId: string, converseOptions: ConverseOptions): Promise<Task> {
  // The stream reports a gateway that stays away.
  const check = setTimeout(() => void noteWhyIdle(client, taskId).catch(() => {}), NO_WORKER_CHECK_MS);
  const leave = (): void => {
    note(`\nThe task goes on. To stop it: npx taskfleet tasks cancel ${taskId}`);
    process.exit(INTERRUPTED);
  };
  process.once("SIGINT", leave);
  try {
    return await converse(client, taskId, converseOptions);
  } finally {
    clearTimeout(check);
    process.off("SIGINT", leave);
  }
}

/** Says what became of a task that did not complete, and what can be done about it. */
async function explain(client: Client, { id, state, text, error, waiting, confirmation }: Task): Promise<void> {
  if (state === "completed") return;
  if (state === "submitted" || state === "working")
    return note(`The task goes on. See: npx taskfleet tasks show ${id}`);
  if (state !== "input-required") {
    return note(`Task ${id} ${state === "failed" ? state : `was ${state}`}${error ? `: ${error.message}` : "."}`);
  }
  print(text ?? "");
  if (confirmation) return note(`To confirm: npx taskfleet ask --task ${id} --question ${confirmation.id} yes`);
  if (waiting?.reason === "question") return note(`To answer: npx taskfleet ask --task ${id} "your answer"`);
  const { items } = await client.approvals({ taskId: id, state: "pending" });
  for (const approval of items.toReversed())
    note(`To decide on ${approval.tool}: npx taskfleet approvals approve|reject ${approval.id}`);
}
