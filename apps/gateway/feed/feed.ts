import type { Backend } from "../../../shared/backend.ts";
import { isDatabaseOutage } from "../../../shared/db/index.ts";
import type { Log } from "../../../shared/log.ts";
import { readLastEvents } from "../../../shared/tasks/index.ts";
import { Follower } from "./follower.ts";

/** The live events of every tree that this gateway's callers follow. Redis makes it quick; Postgres makes it whole. */
export interface Feed {
  /** Follows a stored tree from the event after `after`, until the follower is closed or `signal` aborts. */
  follow(rootId: string, after: number, signal: AbortSignal): Follower;
  /** Follows a tree that `create` is about to store. Having listened first, it normally reads nothing from Postgres. */
  followNew<Created>(
    rootId: string,
    signal: AbortSignal,
    create: () => Promise<Created>,
  ): Promise<{ follower: Follower; result: Created }>;
  /** Closes every follower, present and future. */
  close(): void;
}

interface Watch {
  followers: Set<Follower>;
  /** False while the tree is being created, when there is nothing to have missed. */
  stored: boolean;
  heardAt: number;
}

/** How often the log is checked while Redis is away. */
const TICK_MS = 200;
/** How long a tree may be quiet before the log is checked for a last event that Redis lost. */
const QUIET_MS = 2_000;

export function openFeed({ db, bus }: Pick<Backend, "db" | "bus">, redisUrl: string, log: Log): Feed {
  const watches = new Map<string, Watch>();
  const toCheck = new Set<string>();
  let checking = false;
  let closed = false;

  const subscription = bus.listen(redisUrl, log, {
    onNews(rootId, read, length) {
      const watch = watches.get(rootId);
      if (!watch) return;
      watch.heardAt = performance.now();
      const news = read();
      if (typeof news === "number") report(rootId, news);
      else for (const follower of watch.followers) follower.receive(news, length);
    },
    onListening: () => check([...watches.keys()]),
  });

  const timer = setInterval(() => {
    const quietSince = subscription.isConnected() ? performance.now() - QUIET_MS : Infinity;
    const quiet: string[] = [];
    for (const [rootId, { heardAt }] of watches) if (heardAt < quietSince) quiet.push(rootId);
    check(quiet);
  }, TICK_MS);

  /** Asks Postgres how far these logs reach. Trees that come up during one query share the next query. */
  function check(rootIds: string[]): void {
    for (const rootId of rootIds) if (watches.get(rootId)?.stored) toCheck.add(rootId);
    if (checking || toCheck.size === 0) return;
    const batch = [...toCheck];
    toCheck.clear();
    checking = true;
    void readLastEvents(db, batch)
      .then((lastEvents) => batch.forEach((rootId) => report(rootId, lastEvents.get(rootId))))
      .catch((error: unknown) => {
        if (!closed && !isDatabaseOutage(error)) log.error({ err: error }, "could not check the event log");
      })
      .finally(() => {
        checking = false;
        check([]);
      });
  }

  function report(rootId: string, lastEvent: number | undefined): void {
    const watch = watches.get(rootId);
    if (!watch) return;
    watch.heardAt = performance.now();
    for (const follower of watch.followers) {
      if (lastEvent === undefined) follower.close();
      else follower.learnOf(lastEvent);
    }
  }

  function join(rootId: string, after: number, signal: AbortSignal): { follower: Follower; watch: Watch } {
    const watch = watches.get(rootId) ?? { followers: new Set(), stored: false, heardAt: performance.now() };
    watches.set(rootId, watch);
    const leave = (): void => follower.close();
    const follower = new Follower(db, rootId, after, () => {
      signal.removeEventListener("abort", leave);
      watch.followers.delete(follower);
      if (watch.followers.size === 0) watches.delete(rootId);
    });
    watch.followers.add(follower);
    signal.addEventListener("abort", leave);
    if (closed || signal.aborted) leave();
    return { follower, watch };
  }

  return {
    follow(rootId, after, signal) {
      const { follower, watch } = join(rootId, after, signal);
      watch.stored = true;
      check([rootId]);
      return follower;
    },
    async followNew(rootId, signal, create) {
      const { follower, watch } = join(rootId, 0, signal);
      try {
        const result = await create();
        watch.stored = true;
        return { follower, result };
      } catch (error) {
        follower.close();
        throw error;
      }
    },
    close() {
      closed = true;
      clearInterval(timer);
      for (const { followers } of watches.values()) for (const follower of followers) follower.close();
      subscription.close();
    },
  };
}
