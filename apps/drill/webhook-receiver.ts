import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { WebhookEvent } from "../../sdk/client/webhooks.ts";
import { freePort, loopback } from "../launcher/services/ports.ts";

const REFUSE_ONE_IN = 10;

export type Post = WebhookEvent & { id: string };

export interface WebhookReceiver {
  url: string;
  /** By task, the posts that it has accepted, in order of first arrival. A repeat of a `webhook-id` is dropped. */
  posts: Map<string, Post[]>;
  close(): void;
}

/** Stands for a caller's server, which now and then answers a new post with 503. */
export async function startWebhookReceiver(): Promise<WebhookReceiver> {
  const posts = new Map<string, Post[]>();
  const tried = new Set<string>();

  function accept(post: Post): boolean {
    if (!tried.has(post.id) && tried.add(post.id).size % REFUSE_ONE_IN === 0) return false;
    const taskId = post.task?.id ?? "";
    const earlier = posts.get(taskId) ?? [];
    if (!earlier.some(({ id }) => id === post.id)) posts.set(taskId, [...earlier, post]);
    return true;
  }

  const server = createServer((request, response) => {
    const id = String(request.headers["webhook-id"]);
    json(request)
      .then((body) => response.writeHead(accept({ ...WebhookEvent.parse(body), id }) ? 200 : 503).end())
      .catch(() => response.destroy());
  });
  const port = await freePort();
  await once(server.listen(port, loopback), "listening");
  return { url: `http://${loopback}:${port}`, posts, close: () => server.close().closeAllConnections() };
}
