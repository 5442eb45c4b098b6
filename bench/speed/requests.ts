import { randomUUID } from "node:crypto";
import { Agent, request, type IncomingMessage } from "node:http";
import { text as readText } from "node:stream/consumers";
import { z } from "zod";
import type { Ask } from "./load.ts";

// `node:http` costs a fraction of `fetch`, and the load generator shares the cores with what it measures.
const agent = new Agent({ keepAlive: true });

const Completed = z.object({
  result: z.object({
    task: z.object({
      status: z.object({ state: z.literal("TASK_STATE_COMPLETED") }),
      artifacts: z.array(z.object({ parts: z.array(z.object({ text: z.string().optional() })) })),
    }),
  }),
});

/** A POST if there is a body. Resolves when the reply's headers have come. */
export function open(url: string, body?: object): Promise<IncomingMessage> {
  const headers = { "content-type": "application/json", "a2a-version": "1.0" };
  return new Promise((resolve, reject) => {
    request(url, { method: body ? "POST" : "GET", agent, headers }, resolve)
      .on("error", reject)
      .end(body && JSON.stringify(body));
  });
}

export async function send(url: string, body?: object): Promise<unknown> {
  const reply = await open(url, body);
  const text = await readText(reply);
  if (Number(reply.statusCode) >= 300) throw new Error(`${url} answered ${reply.statusCode}: ${text}`);
  return JSON.parse(text);
}

export function a2aRequest(method: string, text: string): object {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] };
  return { jsonrpc: "2.0", id: 1, method, params: { message } };
}

export async function a2aAnswer(url: string, text: string): Promise<string> {
  const reply = await send(url, a2aRequest("SendMessage", text));
  const answer = Completed.safeParse(reply).data?.result.task.artifacts[0]?.parts[0]?.text;
  if (answer === undefined) throw new Error(`${url} did not complete the task: ${JSON.stringify(reply)}`);
  return answer;
}

/** A blocking A2A send, whose answer must be `expected(text)`. */
export function a2aSend(url: string, expected = (text: string): string => text): Ask {
  return async (text) => check(await a2aAnswer(url, text), expected(text));
}

/** Reads a stream to its end, and gives the moment at which `first` appeared in it. */
export async function timeOfFirst(reply: IncomingMessage, first: string, last: string): Promise<number> {
  let received = "";
  let at: number | undefined;
  for await (const chunk of reply.setEncoding("utf8")) {
    received += String(chunk);
    if (received.includes(first)) at ??= performance.now();
  }
  if (at === undefined || !received.includes(last)) throw new Error(`The stream lacks the answer: ${received}`);
  return at;
}

export function check(answer: unknown, expected: unknown): void {
  if (answer !== expected) throw new Error(`Expected ${JSON.stringify(expected)}, and got ${JSON.stringify(answer)}`);
}
