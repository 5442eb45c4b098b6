import { randomUUID } from "node:crypto";
import type { Redis } from "ioredis";
import { toJson } from "../db/index.ts";
import type { TaskEvent } from "../../sdk/client/events.ts";
import type { Log } from "../log.ts";
import { connectRedis, prefixOf } from "./redis.ts";

/** What a commit has added to a tree's log: the events, or else just the number of the last. */
export type LogNews = TaskEvent[] | number;

export interface LogListener {
  /** `read` parses the news, which is `length` characters long. Two writers' news can arrive out of order. */
  onNews(rootId: string, read: () => LogNews, length: number): void;
  /** Redis now sends all news, and has not sent what was published before. It is called again after a reconnect. */
  onListening(): void;
}

export const eventsChannel = (redis: Redis): string => `${prefixOf(redis)}:events`;
const ID_LENGTH = 36;

/**
 * Carries committed events to the gateways. A batch is one message on one channel: the id of the process that sent it,
 * and then a line for each tree. Every gateway gets them all, and parses only the lines of trees that it follows. A
 * gateway in the sender's own process is told directly. This is only a hint: whoever listens also checks Postgres.
 */
export class EventBus {
  readonly #id = randomUUID();
  readonly #listeners = new Set<LogListener>();

  publish(redis: Redis, trees: { rootId: string; news: LogNews }[]): void {
    if (trees.length === 0) return;
    const lines = trees.map(({ rootId, news }) => rootId + toJson(news));
    for (const listener of this.#listeners) deliver(lines, listener);
    // A failure is the connection's, which reports it.
    if (redis.status === "ready") redis.publish(eventsChannel(redis), [this.#id, ...lines].join("\n")).catch(() => {});
  }

  listen(redisUrl: string, log: Log, listener: LogListener): { isConnected(): boolean; close(): void } {
    const redis = connectRedis(redisUrl, log);
    const sender = Buffer.from(this.#id);
    // The command fails only with its connection, and the next connection subscribes afresh.
    redis.on(
      "ready",
      () =>
        void redis.subscribe(eventsChannel(redis)).then(
          () => listener.onListening(),
          () => {},
        ),
    );
    redis.on("messageBuffer", (_channel: Buffer, message: Buffer) => {
      if (!sender.equals(message.subarray(0, ID_LENGTH)))
        deliver(message.toString("utf8", ID_LENGTH + 1).split("\n"), listener);
    });
    this.#listeners.add(listener);
    return {
      isConnected: () => redis.status === "ready",
      close: () => {
        this.#listeners.delete(listener);
        redis.disconnect();
      },
    };
  }
}

function deliver(lines: string[], listener: LogListener): void {
  for (const line of lines) {
    // oxlint-disable-next-line typescript/no-unsafe-return -- only `publish` writes to the channel
    listener.onNews(line.slice(0, ID_LENGTH), () => JSON.parse(line.slice(ID_LENGTH)), line.length);
  }
}
