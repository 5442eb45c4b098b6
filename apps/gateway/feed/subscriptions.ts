import type { Log } from "../../../shared/log.ts";
import { connectRedis, treeChannel } from "../../../shared/queue/index.ts";

/** The trees that a gateway listens to, on its one subscription connection. */
export interface Subscriptions {
  readonly connected: boolean;
  add(rootId: string): void;
  remove(rootId: string): void;
  close(): void;
}

export interface Subscriber {
  onMessage(rootId: string, payload: string): void;
  /** Redis now sends these trees' events, and has not sent those published before. Called again after a reconnect. */
  onListening(rootIds: string[]): void;
}

const UNSUBSCRIBE_DELAY_MS = 250;

/** Changes that are made close together share one command. */
export function openSubscriptions(redisUrl: string, log: Log, subscriber: Subscriber): Subscriptions {
  const redis = connectRedis(redisUrl, log);
  const channelOf = (rootId: string): string => treeChannel(redis, rootId);
  const wanted = new Set<string>();
  const added = new Set<string>();
  const removed = new Set<string>();

  // A command fails only with its connection, and the next connection subscribes afresh.
  function subscribe(rootIds: string[]): void {
    if (redis.status !== "ready" || rootIds.length === 0) return;
    redis.call("subscribe", rootIds.map(channelOf)).then(
      () => subscriber.onListening(rootIds),
      () => {},
    );
  }

  function subscribeAdded(): void {
    subscribe([...added]);
    added.clear();
  }

  function unsubscribeRemoved(): void {
    const channels = [...removed].filter((rootId) => !wanted.has(rootId)).map(channelOf);
    removed.clear();
    if (redis.status === "ready" && channels.length > 0) redis.call("unsubscribe", channels).catch(() => {});
  }

  redis.on("ready", () => subscribe([...wanted]));
  redis.on("message", (channel: string, payload: string) => {
    subscriber.onMessage(channel.slice(channelOf("").length), payload);
  });

  return {
    get connected() {
      return redis.status === "ready";
    },
    add(rootId) {
      wanted.add(rootId);
      if (added.size === 0) setImmediate(subscribeAdded);
      added.add(rootId);
    },
    remove(rootId) {
      wanted.delete(rootId);
      if (removed.size === 0) setTimeout(unsubscribeRemoved, UNSUBSCRIBE_DELAY_MS).unref();
      removed.add(rootId);
    },
    close: () => redis.disconnect(),
  };
}
