import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { Webhook, WebhookVerificationError } from "standardwebhooks";

export interface Post {
  id: string;
  headers: IncomingHttpHeaders;
  raw: string;
  body: ReturnType<typeof JSON.parse>;
  /** For a post that was left unanswered. */
  response: ServerResponse;
}

/** A status to answer with. With none, the post stays open. */
type Answer = (post: Post, count: number) => number | undefined;

/** A webhook receiver on loopback. Each `endpoint` is a URL of its own. */
export async function startReceiver() {
  const endpoints = new Map<string, { posts: Post[]; answer: Answer }>();
  let connections = 0;

  async function receive(request: IncomingMessage, response: ServerResponse) {
    const { headers } = request;
    const raw = await text(request).catch(() => "");
    const endpoint = endpoints.get(request.url!.split("?")[0]!)!;
    const post = { id: String(headers["webhook-id"]), headers, raw, body: JSON.parse(raw || "null"), response };
    const status = endpoint.answer(post, endpoint.posts.push(post));
    if (status) response.writeHead(status).end(`Answered ${status}`);
  }

  const server = createServer((request, response) => void receive(request, response)).on(
    "connection",
    () => connections++,
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;

  return {
    port,
    connections: () => connections,
    endpoint(answer: Answer = () => 200) {
      const path = `/hooks/${endpoints.size}`;
      const posts: Post[] = [];
      const endpoint = { url: `http://127.0.0.1:${port}${path}`, posts, answer, types: () => posts.map(typeOf) };
      endpoints.set(path, endpoint);
      return endpoint;
    },
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}

export type Receiver = Awaited<ReturnType<typeof startReceiver>>;

export const typeOf = (post: Post): string => post.body.type;

/** Throws unless the Standard Webhooks library accepts the post. */
export function verify({ raw, headers }: Post, secret: string): unknown {
  return new Webhook(secret).verify(raw, headers as Record<string, string>);
}

/** The names of those secrets with which the library accepts the post. */
export function signersOf(post: Post, secrets: Record<string, string>): string[] {
  return Object.keys(secrets).filter((name) => {
    try {
      verify(post, secrets[name]!);
      return true;
    } catch (error) {
      if (error instanceof WebhookVerificationError) return false;
      throw error;
    }
  });
}
