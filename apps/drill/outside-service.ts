import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { z } from "zod";
import { freePort, loopback } from "../launcher/services/ports.ts";

const Request = z.object({ label: z.string(), key: z.string().optional() });

export interface OutsideService {
  url: string;
  /** The label of each request that it acted on. */
  effects: string[];
  close(): void;
}

/** Stands for a payment or mail service: it acts on every request, unless it has seen the request's key. */
export async function startOutsideService(): Promise<OutsideService> {
  const effects: string[] = [];
  const keys = new Set<string>();
  const server = createServer((request, response) => {
    const act = (body: unknown): void => {
      const { label, key } = Request.parse(body);
      if (key === undefined || !keys.has(key)) effects.push(label);
      if (key !== undefined) keys.add(key);
      response.end();
    };
    json(request).then(act, () => response.destroy());
  });
  // With no idle limit, a request never meets a connection that is just closing.
  server.keepAliveTimeout = 0;
  const port = await freePort();
  await once(server.listen(port, loopback), "listening");
  return { url: `http://${loopback}:${port}`, effects, close: () => server.close().closeAllConnections() };
}
