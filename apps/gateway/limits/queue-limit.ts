import type { Queryable } from "../../../shared/db/index.ts";
import { countQueued, readTaskRow, type TaskRef } from "../../../shared/tasks/index.ts";
import { tooMany } from "../errors.ts";

/** How soon a gateway learns of the tasks that other gateways have accepted. */
const RECOUNT_MS = 1_000;
/** How long a full queue is taken to be still full, so that refusals cost the database little. */
const STILL_FULL_MS = 250;
const RETRY_AFTER_SECONDS = 5;

/** Runs `store`, which adds the task, unless its tenant has too many tasks that have not begun. */
export type QueueLimit = <Stored>(
  task: Pick<TaskRef, "id" | "tenant">,
  store: () => Promise<Stored>,
) => Promise<Stored>;

interface Tally {
  counted: number;
  countedAt: number;
  /** Stored by this gateway since the count began. */
  added: number;
  storing: number;
  counting?: Promise<void>;
}

/** A submission waits for a count only when it is its tenant's first here, or the queue may be full. */
export function createQueueLimit(db: Queryable, limit: number): QueueLimit {
  if (limit === Infinity) return (_task, store) => store();
  const tallies = new Map<string, Tally>();
  const hasRoom = ({ counted, added, storing }: Tally): boolean => counted + added + storing < limit;

  async function count(tenant: string, tally: Tally): Promise<void> {
    const { added } = tally;
    const counted = await countQueued(db, tenant);
    Object.assign(tally, { counted, countedAt: performance.now(), added: tally.added - added });
  }

  function recount(tenant: string, tally: Tally): Promise<void> {
    return (tally.counting ??= count(tenant, tally).finally(() => (tally.counting = undefined)));
  }

  return async ({ id, tenant }, store) => {
    const tally = tallies.get(tenant) ?? { counted: limit, countedAt: -Infinity, added: 0, storing: 0 };
    tallies.set(tenant, tally);
    const ageMs = performance.now() - tally.countedAt;
    if (!hasRoom(tally)) {
      if (tally.counted < limit || ageMs > STILL_FULL_MS) await recount(tenant, tally);
    } else if (ageMs > RECOUNT_MS) {
      // If Postgres is away, `store` says so.
      recount(tenant, tally).catch(() => {});
    }
    // A repeat under an idempotency key adds nothing, and its caller must learn that the first was accepted.
    if (!hasRoom(tally) && !(await readTaskRow(db, tenant, id))) {
      throw tooMany("queue_full", `A tenant may have ${limit} tasks that have not begun`, RETRY_AFTER_SECONDS);
    }
    tally.storing++;
    try {
      return await store();
    } finally {
      tally.storing--;
      tally.added++;
    }
  };
}
