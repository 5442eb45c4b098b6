import { createParser, type EventSourceMessage } from "eventsource-parser";
import { GatewayError, send, unreachable, type ClientOptions } from "./connection.ts";
import { eventData, type TaskEvent } from "./events.ts";

export interface StreamOptions {
  /** The id of the last event that you already have. */
  after?: number;
  signal?: AbortSignal;
  /** How long to keep reconnecting while no gateway answers. Default: a minute. */
  patienceMs?: number;
}

/** Three missed heartbeats mean that the connection is dead, although nothing has closed it. */
const SILENCE_MS = 45_000;
const FIRST_DELAY_MS = 50;
const MAX_DELAY_MS = 2_000;

export async function* streamEvents(
  client: ClientOptions,
  taskId: string,
  { after = 0, signal, patienceMs = 60_000 }: StreamOptions = {},
): AsyncGenerator<TaskEvent, void> {
  let lastContact = Date.now();
  for (let failures = 0; ; failures++) {
    signal?.throwIfAborted();
    const connection = new AbortController();
    const hangUp = (): void => connection.abort();
    const unlessSilent = <Value>(step: Promise<Value>): Promise<Value> => {
      const timer = setTimeout(hangUp, SILENCE_MS);
      return step.finally(() => clearTimeout(timer));
    };
    signal?.addEventListener("abort", hangUp);
    try {
      const path = `/tasks/${encodeURIComponent(taskId)}/events`;
      const { status, body } = await unlessSilent(send(client, path, { query: { after }, signal: connection.signal }));
      if (status === 204 || !body) return;
      for await (const message of readMessages(body, unlessSilent)) {
        const event = message && parseEvent(message);
        if (event) yield event;
        if (event?.type === "done") return;
        if (message?.id) after = Number(message.id);
        lastContact = Date.now();
        failures = 0;
      }
      throw unreachable(client.url, undefined);
    } catch (error) {
      signal?.throwIfAborted();
      const known = error instanceof GatewayError;
      if (known && error.status !== null && error.status < 500 && error.status !== 429) throw error;
      if (Date.now() - lastContact > patienceMs) throw known ? error : unreachable(client.url, error);
    } finally {
      signal?.removeEventListener("abort", hangUp);
      hangUp();
    }
    const delayMs = Math.min(MAX_DELAY_MS, FIRST_DELAY_MS * 2 ** failures) * (0.5 + Math.random() / 2);
    await new Promise((resolve) => setTimeout(resolve, delayMs));
  }
}

/** Yields null for a heartbeat. */
async function* readMessages(
  body: NonNullable<Response["body"]>,
  unlessSilent: <Value>(step: Promise<Value>) => Promise<Value>,
): AsyncGenerator<EventSourceMessage | null> {
  const messages: (EventSourceMessage | null)[] = [];
  const parser = createParser({ onEvent: (message) => messages.push(message), onComment: () => messages.push(null) });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (;;) {
    const { done, value } = await unlessSilent(reader.read());
    if (done) return;
    parser.feed(value);
    yield* messages.splice(0);
  }
}

/** Skips a type of event that only a newer gateway knows. */
function parseEvent({ id, event: type, data }: EventSourceMessage): TaskEvent | undefined {
  const event: { id: number; type?: string; data: unknown } = { id: Number(id), type, data: JSON.parse(data) };
  return isKnown(event) ? event : undefined;
}

function isKnown(event: { type?: string }): event is TaskEvent {
  return Object.hasOwn(eventData, event.type ?? "");
}
