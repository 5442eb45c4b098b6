import { createBullBoard } from "@bull-board/api";
import { BullMQAdapter } from "@bull-board/api/bullMQAdapter";
import { HonoAdapter } from "@bull-board/hono";
import { serveStatic } from "@hono/node-server/serve-static";
import { Hono } from "hono";
import { allow } from "./access/allow.ts";
import { HttpError } from "./errors.ts";
import type { Env } from "./http/request.ts";
import type { Services } from "./services.ts";

/** Bull Board's page asks another host for its fonts, and does well without them. */
const OWN_FILES_ONLY = "default-src 'self' 'unsafe-inline' data:";

/** Bull Board, to look at only: Postgres is the record, so a job that was changed here would just be sent again. */
export function queueBoard(path: string, { registry, dispatcher, redis, settings }: Services): Hono<Env> {
  const serverAdapter = new HonoAdapter(serveStatic).setBasePath(path);
  // It would look for workers by the names of BullMQ's own connections. The console lists them.
  const uiConfig = { boardTitle: "Taskfleet", showWorkers: false };
  const board = createBullBoard({ queues: [], serverAdapter, options: { uiConfig } });
  const routes = serverAdapter.registerPlugin();
  // The adapter has now fixed where its files are served. Its page names them as a browser sees them, under a proxy's path.
  if (settings.publicUrl) serverAdapter.setBasePath(new URL(settings.publicUrl + path).pathname);

  return new Hono<Env>()
    .use(allow("deployment", "queues"))
    .use(async (c, next) => {
      c.header("Content-Security-Policy", OWN_FILES_ONLY);
      await next();
    })
    .use("/api/*", async (_c, next) => {
      if (redis.status !== "ready") throw new HttpError("unavailable", "Redis is unavailable: try again soon");
      const queues = (await registry.agents()).map(({ name }) => dispatcher.queue(name));
      board.replaceQueues(queues.map((queue) => new BullMQAdapter(queue, { readOnlyMode: true })));
      await next();
    })
    .route("/", routes);
}
