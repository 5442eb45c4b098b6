import { LRUCache } from "lru-cache";

/** In characters. */
export const CACHE_SIZE = 96 * 1024 * 1024;
/** For what a conversation's next turn needs again, which must outlast the time that a person takes to write it. */
export const BETWEEN_TURNS_MS = 10 * 60_000;
const MINUTE_MS = 60_000;

/**
 * A cache for a whole process, of what users have said. Forgetting what is unused keeps an idle process small, and lets go
 * of what has been erased. The library's own `ttlAutopurge` misses every entry that has been read since it was set.
 */
export function contentCache<Value extends {}>(options: {
  maxSize: number;
  ttl?: number;
  sizeCalculation?: (value: Value) => number;
}): LRUCache<string, Value> {
  const cache = new LRUCache<string, Value>({ ttl: MINUTE_MS, updateAgeOnGet: true, ...options });
  setInterval(() => cache.purgeStale(), MINUTE_MS).unref();
  return cache;
}
