import { EventSourceParserStream } from "eventsource-parser/stream";
import { fetch as undiciFetch, getGlobalDispatcher } from "undici";
import { z } from "zod";
import { TaskError } from "../../../../sdk/index.ts";
import { limitedBody, LIMITS } from "../../limits.ts";
import { FaultyReply } from "../faulty-reply.ts";
import { errorFrom } from "../model-failure.ts";
import type { Connection, Endpoint } from "../provider.ts";
import { maskSecrets, SECRET_NAME, SHORTEST_SECRET } from "../secrets.ts";

/** The clients insist on a key, and would otherwise look for one in the environment. */
export const NO_KEY = "none";

const OPENING_LENGTH = 1000;
const EVENT_LINE = /^(data|event|id|retry)?:/m;

const Fields = z.record(z.string(), z.unknown());

/** The base URL without its query, such as Azure's `api-version`, which `modelFetch` puts after the path. */
export function basePath({ baseUrl }: Endpoint): string {
  return baseUrl.replace(/\/*(\?.*)?$/, "");
}

/**
 * The `fetch` of every format. It adds the agent's `headers` and `extraBody`, reports each sign of life, and throws an
 * error status as a `ProviderError`. The reply must be a stream of events, unless the format `readsJson` too.
 */
export function modelFetch(
  endpoint: Endpoint,
  { signal, alive }: Connection,
  { readsJson = false } = {},
): typeof fetch {
  return async (address, init) => {
    const url = new URL(address instanceof Request ? address.url : address);
    for (const [name, value] of new URL(endpoint.baseUrl).searchParams) url.searchParams.set(name, value);
    const headers = new Headers(init?.headers);
    for (const [name, value] of Object.entries(endpoint.headers)) headers.set(name, value);
    // Azure would check the stand-in for a key as well as the real one.
    if (headers.has("api-key") && headers.get("authorization") === `Bearer ${NO_KEY}`) headers.delete("authorization");
    const json = z.string().parse(init?.body);
    const body = endpoint.extraBody ? JSON.stringify(merged(JSON.parse(json), endpoint.extraBody)) : json;

    // Node gives up after 300 s without headers or without bytes, whatever `timeoutMs` says. The process's own
    // dispatcher is kept, since it may be a proxy's.
    const dispatcher = getGlobalDispatcher().compose(
      (dispatch) => (options, handler) => dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler),
    );
    const response = await undiciFetch(url, { method: "POST", headers: [...headers], body, signal, dispatcher });
    alive();
    const about = { status: response.status, headers: new Headers([...response.headers]) };
    if (!response.ok) {
      const words = await new Response(limitedBody(response.body, LIMITS.modelEvent)).text();
      throw errorFrom(parsed(masked(words, endpoint)), about);
    }
    const reader = limitedBody(response.body, LIMITS.modelResponse, LIMITS.modelEvent)?.getReader();
    const isWhole = readsJson && about.headers.get("content-type")?.includes("application/json");
    let opening = "";
    const watched = new ReadableStream<Uint8Array>({
      async pull(stream) {
        const bytes: unknown = (await reader?.read())?.value;
        alive();
        if (!(bytes instanceof Uint8Array)) {
          // A reader of events skips all other text, and would take this for a stream that was cut off.
          if (opening && !isWhole && !EVENT_LINE.test(opening)) {
            throw new FaultyReply(`it is not a stream of events: ${masked(opening, endpoint)}`);
          }
          return stream.close();
        }
        if (opening.length < OPENING_LENGTH) opening = (opening + new TextDecoder().decode(bytes)).trimStart();
        // The content type does not tell, since some servers label a stream as HTML.
        if (opening.startsWith("<")) throw webPage(endpoint);
        stream.enqueue(bytes);
      },
      cancel: (reason) => reader?.cancel(reason),
    });
    return new Response(watched, about);
  };
}

function webPage({ model }: Endpoint): TaskError {
  const message = `The server of the model ${model} answered with a web page. Check the base URL: it must be the API's, which for most servers ends in /v1`;
  return new TaskError(message, { code: "model_not_found" });
}

/** The `data` of each server-sent event. */
export function eventsIn(body: NonNullable<Response["body"]>): ReadableStream<{ data: string }> {
  return body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
}

/** A JSON merge patch (RFC 7396): objects merge, `null` removes, and anything else replaces. */
function merged(target: unknown, patch: unknown): unknown {
  const changes = Fields.safeParse(patch).data;
  if (!changes) return patch ?? undefined;
  const fields = Fields.safeParse(target).data ?? {};
  const changed = Object.entries(changes).filter(([, value]) => value !== undefined);
  return { ...fields, ...Object.fromEntries(changed.map(([name, value]) => [name, merged(fields[name], value)])) };
}

function masked(text: string, { headers }: Endpoint): string {
  const secrets = Object.entries(headers)
    .filter(([name]) => SECRET_NAME.test(name))
    .map(([, value]) => value.replace(/^Bearer /i, ""))
    .filter(({ length }) => length >= SHORTEST_SECRET);
  return maskSecrets(text, secrets);
}

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
