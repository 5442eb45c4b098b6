import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";

export interface ScriptedCall {
  name: string;
  /** A string is sent as it is, so it need not be JSON. */
  arguments?: object | string;
  id?: string;
}

export interface ScriptedReply {
  /** Each string of an array is one chunk. */
  text?: string | string[];
  reasoning?: string;
  calls?: ScriptedCall[];
  /** OpenAI only: the stream's `delta` objects, sent as they are. */
  deltas?: object[];
  finishReason?: string;
  /** An HTTP error in place of a reply. */
  error?: { status: number; message?: string; code?: string; headers?: Record<string, string> };
  /** Stop before the stream's last events: `end` the response, `destroy` the socket, `hang`, or send an `error` event. */
  cut?: "end" | "destroy" | "hang" | "error";
  /** Answer in one piece even when asked to stream. */
  whole?: boolean;
}

/** A request, with the parts that scripts choose by in the same shape for both providers. */
export interface ModelRequest {
  headers: IncomingHttpHeaders;
  body: { model: string; stream?: boolean; messages: Record<string, unknown>[]; [field: string]: unknown };
  system: string;
  /** The last thing that the user said. */
  user: string;
  tools: string[];
  /** The tool results since then, oldest first. */
  results: string[];
  /** The caller has hung up, or the reply is over. */
  closed: boolean;
}

export type Script = (request: ModelRequest) => ScriptedReply | string | Promise<ScriptedReply | string>;

export interface ScriptedModel {
  /** The base URL to give a client. */
  url: string;
  requests: ModelRequest[];
  /** Forgets earlier requests, and answers the next ones from a function, or with these replies in turn. */
  script(next: Script | (ScriptedReply | string)[]): void;
  stop(): Promise<void>;
}

export interface WireFormat {
  basePath: string;
  read(body: ModelRequest["body"]): Pick<ModelRequest, "system" | "user" | "tools" | "results">;
  whole(reply: ScriptedReply): object;
  /** Server-sent events, as text. */
  events(reply: ScriptedReply): { body: string[]; ending: string[]; error: string };
}

/** What every scripted reply says that it used. */
export const scriptedTokens = { input: 11, output: 7 };

export async function startScriptedModel(
  format: WireFormat,
  first: Script | (ScriptedReply | string)[],
): Promise<ScriptedModel> {
  const requests: ModelRequest[] = [];
  let script = toScript(first);

  const server = createServer((incoming, response) => {
    const answer = async () => {
      const body = (await json(incoming)) as ModelRequest["body"];
      const request = { headers: incoming.headers, body, ...format.read(body), closed: false };
      response.on("close", () => (request.closed = true));
      requests.push(request);
      const reply = await script(request);
      await send(response, format, typeof reply === "string" ? { text: reply } : reply, body.stream === true);
    };
    // A 400 ends the task at once, so a fault in a script shows as the task's error and not as a timeout.
    answer().catch((error) => sendError(response, { status: 400, message: `The script failed: ${error}` }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as { port: number };

  return {
    url: `http://127.0.0.1:${port}${format.basePath}`,
    requests,
    script(next) {
      requests.length = 0;
      script = toScript(next);
    },
    async stop() {
      server.closeAllConnections();
      await once(server.close(), "close");
    },
  };
}

function toScript(script: Script | (ScriptedReply | string)[]): Script {
  if (!Array.isArray(script)) return script;
  const left = [...script];
  return () => left.shift() ?? { error: { status: 400, message: "The script has no reply left" } };
}

async function send(response: ServerResponse, format: WireFormat, reply: ScriptedReply, stream: boolean) {
  if (reply.error) return sendError(response, reply.error);
  if (!stream || reply.whole) {
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(format.whole(reply)));
    return;
  }
  const { body, ending, error } = format.events(reply);
  const last = reply.cut === undefined ? ending : reply.cut === "error" ? [error] : [];
  response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  for (const event of [...body, ...last]) {
    // A write ends inside the event's first multi-byte character, as a network is free to make it.
    const bytes = Buffer.from(event);
    const split = bytes.findIndex((byte) => byte > 127) + 1;
    for (const part of split ? [bytes.subarray(0, split), bytes.subarray(split)] : [bytes]) {
      await new Promise((resolve) => response.write(part, () => setImmediate(resolve)));
    }
  }
  if (reply.cut === "destroy") response.destroy();
  else if (reply.cut !== "hang") response.end();
}

function sendError(
  response: ServerResponse,
  { status, message = "Scripted error", code, headers }: NonNullable<ScriptedReply["error"]>,
) {
  response.writeHead(status, { "content-type": "application/json", ...headers });
  response.end(JSON.stringify({ type: "error", error: { type: code ?? "error", code, message } }));
}

export function argumentsText({ arguments: args = {} }: ScriptedCall): string {
  return typeof args === "string" ? args : JSON.stringify(args);
}

/** A text in two pieces, as a model streams it. */
export function halves(text: string): string[] {
  const middle = Math.floor(text.length / 2);
  return [text.slice(0, middle), text.slice(middle)];
}

/** The text of a message's content, which is a string or a list of blocks. */
export function textOf(content: unknown): string {
  if (Array.isArray(content)) return content.map((block) => block.text ?? "").join("");
  return typeof content === "string" ? content : "";
}
