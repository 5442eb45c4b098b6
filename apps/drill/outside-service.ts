import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { z } from "zod";
import { freePort, loopback } from "../launcher/services/ports.ts";
import { seededRandom } from "./random.ts";

const Request = z.object({ label: z.string(), key: z.string().optional() });

const BEHAVIOURS = ["drop", "refuse", "answer", "answer", "answer"] as const;
/**
 * Only this many requests for a label may fail. The fleet backs off longer after each failure and gives up an
 * idempotent call at its fifth, so more would slow the drill or fail a healthy task.
 */
const UNRELIABLE_REQUESTS = 2;

export interface OutsideService {
  url: string;
  /** The label of each request that it acted on. */
  effects: string[];
  /** The labels that it has acted on, and has not said so in any reply. */
  unconfirmed: Set<string>;
  counts: { repliesDropped: number; replies503: number };
  close(): void;
}

/**
 * Stands for a payment or mail service: it acts on every request, unless it has seen the request's key. Now and then it
 * acts and drops the connection, or answers 503 and does not act.
 */
export async function startOutsideService(seed: string): Promise<OutsideService> {
  const effects: string[] = [];
  const unconfirmed = new Set<string>();
  const counts = { repliesDropped: 0, replies503: 0 };
  const keys = new Set<string>();
  const requests = new Map<string, number>();

  /**
   * Seeded by the label and the try, so that one seed gives the same failures in whatever order the requests arrive.
   */
  function behaviourFor(label: string): (typeof BEHAVIOURS)[number] {
    const earlier = requests.get(label) ?? 0;
    requests.set(label, earlier + 1);
    return earlier < UNRELIABLE_REQUESTS ? seededRandom(`${seed}/${label}/${earlier}`).pick(BEHAVIOURS) : "answer";
  }

  function serve({ label, key }: z.infer<typeof Request>, response: ServerResponse): void {
    const behaviour = behaviourFor(label);
    if (behaviour === "refuse") {
      counts.replies503++;
      response.writeHead(503).end();
      return;
    }
    if (key === undefined || !keys.has(key)) {
      effects.push(label);
      unconfirmed.add(label);
    }
    if (key !== undefined) keys.add(key);
    if (behaviour === "drop") {
      counts.repliesDropped++;
      response.destroy();
    } else {
      unconfirmed.delete(label);
      response.end();
    }
  }

  const server = createServer((request, response) => {
    json(request)
      .then((body) => serve(Request.parse(body), response))
      .catch(() => response.destroy());
  });
  // With no idle limit, a request never meets a connection that is just closing.
  server.keepAliveTimeout = 0;
  const port = await freePort();
  await once(server.listen(port, loopback), "listening");
  const close = (): void => server.close().closeAllConnections();
  return { url: `http://${loopback}:${port}`, effects, unconfirmed, counts, close };
}
