import { AGENT_CARD_PATH, AgentCard } from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
  type Client,
} from "@a2a-js/sdk/client";
import { A2A_ERROR_CODE, A2AError, isJsonRpcError, TaskNotFoundError } from "@a2a-js/sdk/errors";
import { parseRetryAfterMs } from "@langchain/core/utils/async_caller";
import { TaskError } from "../../../sdk/index.ts";
import type { RemoteAgent } from "../../../sdk/remote-agent.ts";
import { messageOf, rootCause } from "../../../shared/errors.ts";
import { exactReply } from "../../../shared/outbound/index.ts";
import { withoutUnset } from "../../../shared/tools/index.ts";
import { limitedBody, LIMITS } from "../limits.ts";
import { Outage } from "../outage.ts";

const REQUEST_MS = 30_000;
const legacyCompat = { enabled: true };

/** Someone else's agent, as its card last described it. */
export interface Peer {
  agent: RemoteAgent;
  /** Reads the card if it has not been read. */
  reach(): Promise<Reached>;
  readCard(): Promise<Reached>;
  close(): void;
}

export interface Reached {
  card: AgentCard;
  /** For A2A 1.0 or 0.3, over JSON-RPC or HTTP+JSON: whichever the card prefers. */
  client: Client;
}

export function createPeer(agent: RemoteAgent): Peer {
  const closing = new AbortController();
  const fetchImpl = fetchFor(agent);
  const transports = [JsonRpcTransportFactory, RestTransportFactory].map((Of) => new Of({ fetchImpl, legacyCompat }));
  const clients = new ClientFactory({ transports });
  let known: Reached | undefined;
  let reading: Promise<Reached> | undefined;

  async function read(): Promise<Reached> {
    const signal = inTime(closing.signal);
    const cards = new DefaultAgentCardResolver({
      legacyCompat,
      fetchImpl: (url, init) => fetchImpl(url, { ...init, signal }),
    });
    try {
      // The resolver passes on a 1.0 card as it came, with whatever fields it lacks.
      const { name, description, skills, capabilities, supportedInterfaces } = await cards.resolve(cardUrl(agent), "");
      const card = AgentCard.fromJSON({ name, description, skills, capabilities, supportedInterfaces });
      return (known = { card, client: await clients.createFromAgentCard(card) });
    } catch (cause) {
      if (cause instanceof Outage || cause instanceof TaskError) throw cause;
      const message = `The card of the remote agent ${agent.name} cannot be used: ${messageOf(cause)}`;
      throw new TaskError(message, { code: "remote_card_invalid", cause });
    }
  }

  const readCard = (): Promise<Reached> => (reading ??= read().finally(() => (reading = undefined)));
  return { agent, readCard, reach: async () => known ?? readCard(), close: () => closing.abort() };
}

/** A signal for one request. Inside `AbortSignal.any`, Node 20 may collect an `AbortSignal.timeout` before it fires. */
export function inTime(...signals: AbortSignal[]): AbortSignal {
  const late = new AbortController();
  setTimeout(() => late.abort(new DOMException("no answer in time", "TimeoutError")), REQUEST_MS).unref();
  return AbortSignal.any([late.signal, ...signals]);
}

function cardUrl({ remote }: RemoteAgent): string {
  const url = new URL(remote.card);
  if (!url.pathname.endsWith(".json")) url.pathname = `${url.pathname.replace(/\/+$/, "")}/${AGENT_CARD_PATH}`;
  return url.href;
}

/** Sorts failures while their status is at hand: the SDK keeps it only inside a message. */
function fetchFor(agent: RemoteAgent): typeof fetch {
  return async (url, init) => {
    const headers = new Headers(init?.headers);
    for (const [name, value] of Object.entries(withoutUnset(agent.remote.headers))) headers.set(name, value);
    const response = await fetch(url, { ...init, headers }).catch((cause: unknown) => {
      throw unavailable(agent, cause);
    });
    const { status } = response;
    const refused = status === 401 || status === 403;
    if (!refused && status !== 408 && status !== 429 && status < 500) {
      return exactReply(new Response(limitedBody(response.body, LIMITS.remoteResponse), response));
    }
    await response.body?.cancel();
    if (!refused) throw unavailable(agent, `HTTP ${status}`, parseRetryAfterMs(response.headers.get("retry-after")));
    const message = `The remote agent ${agent.name} answered HTTP ${status}. Check its headers in the config`;
    throw new TaskError(message, { code: "remote_refused" });
  };
}

export function unavailable({ name }: RemoteAgent, cause: unknown, retryAfterMs?: number): Outage {
  const message = `The remote agent ${name} is unavailable: ${messageOf(rootCause(cause))}`;
  return new Outage(message, { code: "remote_unavailable", retryAfterMs });
}

/** Whether the agent understood a request and said no, so that it would say no again. */
export function isRefusal(error: unknown): error is A2AError {
  return error instanceof A2AError && !(isJsonRpcError(error) && error.envelopeCode === A2A_ERROR_CODE.INTERNAL_ERROR);
}

/** What a failed request means for the task: an outage, its end, or an error that uses an attempt. */
export function failureOf(agent: RemoteAgent, cause: unknown): Error {
  if (cause instanceof Outage || cause instanceof TaskError) return cause;
  // A reply that was cut off, or was too slow, after its headers.
  if (cause instanceof DOMException || (cause instanceof TypeError && cause.cause)) return unavailable(agent, cause);
  const subject = `The remote agent ${agent.name}`;
  if (cause instanceof TaskNotFoundError) {
    return new TaskError(`${subject} no longer knows the task that it began`, { code: "remote_task_lost" });
  }
  if (isRefusal(cause)) return new TaskError(`${subject} refused: ${cause.message}`, { code: "remote_refused" });
  return new Error(`${subject} failed: ${messageOf(cause)}`, { cause });
}
