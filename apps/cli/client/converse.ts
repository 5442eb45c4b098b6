import { GatewayError, type Client, type Task, type TaskEvent } from "../../../sdk/client/index.ts";
import { brief, note, printable } from "./print.ts";
import { promptForDecision, readText, type Keyboard } from "./prompts.ts";

export interface ConverseOptions {
  /** Without one, the conversation stops at the first question. */
  keyboard?: Keyboard;
  /** Leaves stdout alone. */
  json?: boolean;
  verbose?: boolean;
  signal?: AbortSignal;
  /** An answer to the question that the task has already asked. Nothing before that question is shown. */
  answer?: { questionId: string | undefined; text: string; data?: unknown };
}

type Asking = Extract<TaskEvent, { type: "status" }>["data"];

/** Shows a task as it runs and puts its questions to the user. Resolves with the task as it is left. */
export async function converse(client: Client, taskId: string, options: ConverseOptions): Promise<Task> {
  const { keyboard, json, verbose, signal } = options;
  const printer = createAnswerPrinter();
  let unsent = options.answer;
  try {
    for await (const event of client.stream(taskId, { signal })) {
      const { type, data } = event;
      const isOwn = data.taskId === taskId;
      const asking = isOwn && type === "status" && data.state === "input-required" ? data : undefined;
      if (unsent) {
        // The stream replays earlier questions too, which may have had the same words.
        if (asking?.questionId !== undefined && asking.questionId === unsent.questionId) {
          await client.answer(taskId, unsent);
          unsent = undefined;
        }
        continue;
      }

      const line = verbose && describe(event);
      if (line || asking) printer.breakLine();
      if (line) note(`[${data.agent}] ${line}`);
      if (isOwn && !json && type === "token") printer.write(data.offset, data.text);
      if (isOwn && !json && type === "done" && data.text) printer.write(0, data.text);
      if (asking && (await client.get(taskId)).state === "input-required") {
        if (!keyboard || (await unlessTooLate(respond(client, keyboard, asking))) === false) break;
      }
    }
  } catch (error) {
    // Without the id, all that the user could do is send the request again.
    if (error instanceof GatewayError) error.message += `. The task is stored: see \`taskfleet tasks show ${taskId}\``;
    if (!signal?.aborted) throw error;
  } finally {
    printer.breakLine();
  }
  return client.get(taskId);
}

/** Resolves with false if the input ends first. */
async function respond(client: Client, keyboard: Keyboard, asking: Asking): Promise<boolean> {
  const { taskId, questionId, approvalId } = asking;
  // A confirmation has both ids, and is answered in words.
  if (approvalId && !questionId) {
    const approval = await client.approval(approvalId);
    return approval.state !== "pending" || promptForDecision(client, keyboard, approval);
  }
  note(asking.text ?? "");
  const text = await readText(keyboard);
  if (text !== undefined) await client.answer(taskId, { text, questionId });
  return text !== undefined;
}

/** Somebody else may have answered or decided first, and the stream then tells what followed. */
function unlessTooLate<Result>(reply: Promise<Result>): Promise<Result | undefined> {
  return reply.catch((error: unknown) => {
    if (error instanceof GatewayError && error.status === 409) return undefined;
    throw error;
  });
}

function describe({ type, data }: TaskEvent): string | undefined {
  if (type === "thought") return data.text;
  if (type === "progress") return brief(typeof data.data === "string" ? data.data : JSON.stringify(data.data));
  if (type === "delegate") return `asks ${data.to}: ${brief(data.text)}`;
  if (type === "handoff") return `hands over to ${data.to}`;
  if (type === "tool_start") return `calls ${data.tool} ${JSON.stringify(data.arguments)}`;
  if (type === "tool_end")
    return `${data.tool} ${data.ok ? "returned" : "failed"} in ${Math.round(data.durationMs)} ms`;
  if (type === "artifact") return `attaches ${data.artifact.name}`;
  if (type === "status" && data.error) return `${data.state}: ${data.error.message}`;
  return undefined;
}

interface AnswerPrinter {
  /** Takes a token, or with the offset 0 the whole answer so far. */
  write(offset: number, text: string): void;
  /** Ends the line, so that something else can be shown. */
  breakLine(): void;
}

/** Printed text cannot be taken back, so an answer that starts afresh is printed again only if it differs. */
function createAnswerPrinter(): AnswerPrinter {
  let answer = "";
  let printed = "";
  let midLine = false;

  function breakLine(): void {
    if (midLine) process.stdout.write("\n");
    midLine = false;
  }

  return {
    breakLine,
    write(offset, text) {
      answer = answer.slice(0, offset) + text;
      if (printed.startsWith(answer)) return;
      if (!answer.startsWith(printed)) {
        breakLine();
        printed = "";
      }
      process.stdout.write(printable(answer.slice(printed.length)));
      printed = answer;
      midLine = !answer.endsWith("\n");
    },
  };
}
