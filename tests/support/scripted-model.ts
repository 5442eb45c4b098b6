import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export interface ScriptedCall {
  name: string;
  /** A string is sent as it is, so it need not be JSON. */
  arguments?: object | string;
  id?: string;
}

export interface ScriptedError {
  status: number;
  message?: string;
  code?: string;
  type?: string;
  details?: object[];
  headers?: Record<string, string>;
}

export interface ScriptedReply {
  /** Each string of an array is one chunk. */
  text?: string | string[];
  reasoning?: string;
  calls?: ScriptedCall[];
  /** Chat completions only: the stream's `delta` objects, sent as they are. */
  deltas?: object[];
  finishReason?: string;
  /** An HTTP error in place of a reply. */
  error?: ScriptedError;
  /** End the reply as this provider ends one that it refuses or filters. */
  filtered?: boolean;
  /** Send only signs of life for a while before the reply. */
  pings?: { count: number; everyMs: number };
  /** Of the input tokens, those read from the cache and written to it; of the output, those spent on reasoning. */
  tokens?: { cached?: number; cacheWrite?: number; reasoning?: number };
  /** Stop before the stream's last events: `end` the response, `destroy` the socket, `hang`, or send an `error` event. */
  cut?: "end" | "destroy" | "hang" | "error";
  /** Answer in one piece even when asked to stream. */
  whole?: boolean;
}

/** A request, with the parts that scripts choose by in the same shape for every provider. */
export interface ModelRequest {
  path: string;
  headers: IncomingHttpHeaders;
  body: { model: string; stream?: boolean; messages: Record<string, unknown>[]; [field: string]: unknown };
  system: string;
  /** The last thing that the user said. */
  user: string;
  tools: string[];
  /** The tool results since then, oldest first. */
  results: string[];
  /** The JSON schema that the reply must fit. A scripted call to no offered tool is then sent as the JSON of its arguments. */
  schema?: { properties?: Record<string, unknown> };
  /** Why the provider's rules refused the request. The script never sees such a one. */
  refused?: string;
  /** The caller has hung up, or the reply is over. */
  closed: boolean;
}

export type Script = (request: ModelRequest) => ScriptedReply | string | Promise<ScriptedReply | string>;

export interface ScriptedModel {
  /** The base URL to give a client. */
  url: string;
  requests: ModelRequest[];
  /** The reasons for which the provider's rules refused any of `requests`. */
  refusals(this: void): string[];
  /** Forgets earlier requests, and answers the next ones from a function, or with these replies in turn. */
  script(next: Script | (ScriptedReply | string)[]): void;
  stop(): Promise<void>;
}

/** One thing that a provider refuses. It gives the provider's words, which are sent as a 400 unless it says otherwise. */
export type Rule = (request: ModelRequest) => string | ScriptedError | false | undefined;

export interface WireFormat {
  basePath: string;
  rules: Rule[];
  read(body: ModelRequest["body"]): Pick<ModelRequest, "system" | "user" | "tools" | "results" | "schema">;
  /** A format without it always streams. */
  whole?(reply: ScriptedReply, request: ModelRequest): object;
  /** Server-sent events, as text. */
  events(reply: ScriptedReply, request: ModelRequest): { body: string[]; ending: string[]; error: string };
  /** Default: an SSE comment. */
  ping?: string;
  /** Default: OpenAI's shape. */
  error?(error: ScriptedError): object;
}

/** What every scripted reply says that it used. */
export const scriptedTokens = { input: 11, output: 7 };

export async function startScriptedModel(
  formats: WireFormat | ((path: string) => WireFormat),
  first: Script | (ScriptedReply | string)[],
): Promise<ScriptedModel> {
  const requests: ModelRequest[] = [];
  let script = toScript(first);

  const server = createServer((incoming, response) => {
    const path = incoming.url ?? "";
    const format = typeof formats === "function" ? formats(path) : formats;
    const answer = async () => {
      const body = (await json(incoming)) as ModelRequest["body"];
      const request: ModelRequest = { path, headers: incoming.headers, body, ...format.read(body), closed: false };
      response.on("close", () => (request.closed = true));
      requests.push(request);
      for (const rule of format.rules) {
        const broken = rule(request);
        if (!broken) continue;
        const error = typeof broken === "string" ? { status: 400, message: broken } : broken;
        request.refused = error.message;
        return sendError(response, format, error);
      }
      const reply = await script(request);
      await send(response, format, typeof reply === "string" ? { text: reply } : fitted(reply, request), request);
    };
    // A 400 ends the task at once, so a fault in a script shows as the task's error and not as a timeout.
    answer().catch((error) => sendError(response, format, { status: 400, message: `The script failed: ${error}` }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as { port: number };

  return {
    url: `http://127.0.0.1:${port}${(typeof formats === "function" ? formats("") : formats).basePath}`,
    requests,
    refusals: () => requests.flatMap(({ refused }) => refused ?? []),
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

function fitted(reply: ScriptedReply, { schema, tools }: ModelRequest): ScriptedReply {
  const call = reply.calls?.[0];
  return schema && call && !tools.includes(call.name)
    ? { ...reply, calls: undefined, text: halves(argumentsText(call)) }
    : reply;
}

async function send(response: ServerResponse, format: WireFormat, reply: ScriptedReply, request: ModelRequest) {
  if (reply.error) return sendError(response, format, reply.error);
  if (format.whole && (!request.body.stream || reply.whole)) {
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(format.whole(reply, request)));
    return;
  }
  const { body, ending, error } = format.events(reply, request);
  const last = reply.cut === undefined ? ending : reply.cut === "error" ? [error] : [];
  response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  for (let sent = 0; sent < (reply.pings?.count ?? 0); sent++) {
    response.write(format.ping ?? ": keep-alive\n\n");
    await sleep(reply.pings?.everyMs);
  }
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

function sendError(response: ServerResponse, format: WireFormat, given: ScriptedError) {
  const error = { message: "Scripted error", ...given };
  const { status, message, code, type = code ?? "invalid_request_error", headers } = error;
  response.writeHead(status, { "content-type": "application/json", ...headers });
  response.end(JSON.stringify(format.error?.(error) ?? { error: { message, type, code } }));
}

/** A signature that a server can check without remembering anything. */
export function sign(...signed: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(signed)).digest("hex").slice(0, 16);
}

/** The user's own words. What the fleet adds in brackets, to ask for a form of reply or to carry a tool's files, is no new turn. */
export function isUsersText(text: string): boolean {
  return text !== "" && !/^\[(Reply|Files from) /.test(text);
}

/** A server-sent event with no name. */
export function dataEvent(data: object): string {
  return `data: ${JSON.stringify(data)}\n\n`;
}

export function hasUnionAtTop(schema: object = {}): boolean {
  return ["anyOf", "oneOf", "allOf"].some((keyword) => keyword in schema);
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
