import { hasLiveWorker, PAUSED_AGENTS } from "../../agents/index.ts";
import { column, table, transaction, type Pool } from "../../db/index.ts";

const { uuid, text, boolean, integer, bigint, time, typed, orNull, withDefault } = column;

// A tool's `concurrency` and `rateLimit` hold over the whole fleet, so they are counted here, under one lock for each
// tool. A tool service takes a place before it runs the tool's code. A task that gets none pauses on a wait of the kind
// `limit`, and those waits are the tool's line. When there is room, the first in line is called: its wait is given an
// `expires_at` of now, as a timer that is due, and becomes a ticket that keeps a place for the task until it is back.

/** What the tool service that was last heard from enforces. Workers go by this when they call tasks from the line. */
export const toolLimits = table("tool_limits", {
  tool: text,
  concurrency: orNull(bigint),
  maxStarts: orNull(bigint),
  perMs: orNull(bigint),
  /** How many rows the tool has in `tool_starts`. Counting them would make each call cost as much as `max`. */
  starts: withDefault(integer),
  /** How long its calls have lately taken. */
  callMs: orNull(typed<number>("double precision")),
  /** Whose task was called last. */
  lastTenant: withDefault(text),
});

/** A row for each call whose code may be running, under a `concurrency`. Its tool service renews it. */
export const toolPlaces = table("tool_places", {
  id: uuid,
  tool: text,
  tenant: text,
  takenAt: time,
  heldUntil: time,
  /** It has been found expired once, and was given a last moment. */
  overdue: withDefault(boolean),
});

/** A row for each call that has started within the window of a `rateLimit`, or may yet start. */
export const toolStarts = table("tool_starts", {
  id: uuid,
  tool: text,
  tenant: text,
  /** Never before the real start, so that a call which is slow to begin cannot crowd the next window. */
  startedBy: time,
});

/** A task that is not back by then keeps its ticket, but no place is kept for it. */
const TICKET_MS = 2_000;
/** Nobody can renew a place while Postgres is away, so one that is found expired is not freed at once. */
const LAST_MOMENT_MS = 3_000;

export const ms = (count: string | number): string => `(${count}) * interval '1 ms'`;

/** SQL: the waits in a tool's line, as `w`, to be followed by more conditions. */
export const lineOf = (tool: string): string => `
  taskfleet.waits w where w.kind = 'limit' and w.state = 'pending' and w.expires_at is null and w.request->>'name' = ${tool}`;

/** SQL: true if anybody is in a tool's line, or else null. The order keeps it to the line's own index. */
export const hasLine = (tool: string): string => `(select true from ${lineOf(tool)} order by w.tenant limit 1)`;

/** SQL: the tickets for the tool `$1` that keep a place, which they do only while their tasks are on their way. */
export const TICKETS = `
  select w.id, w.expires_at as called_at from taskfleet.waits w
  where w.kind = 'limit' and w.key is not null and w.request->>'name' = $1 and w.expires_at > now() - ${ms(TICKET_MS)}
    and (w.state = 'pending' or exists (
      select from taskfleet.tasks t where t.id = w.task_id and t.scope = w.scope and (
        t.phase = 'running' or t.phase = 'ready' and t.job_id is not null
          and t.agent <> all(${PAUSED_AGENTS}) and ${hasLiveWorker("t.agent")}) offset 0))`;

/** SQL: a condition on the start `s`, under the limits `l`. With no rate limit, every start is past. */
export const IS_PAST = `s.tool = l.tool
  and s.started_by <= case when l.per_ms is null then 'infinity' else now() - ${ms("l.per_ms")} end`;

export interface Statement {
  name: string;
  text: string;
  /** Those after the tool's name, which is `$1`. */
  values?: unknown[];
}

// These rows live for moments. A bitmap scan would visit the dead ones again and again, until the next vacuum.
const LOCK: Statement = {
  name: "lock-tool",
  text: `select set_config('enable_bitmapscan', 'off', true), pg_advisory_xact_lock(hashtextextended('taskfleet-tool/' || $1, 0))`,
};

const DROP_EXPIRED: Statement = {
  name: "drop-expired-places",
  text: `
    with warned as (
        update taskfleet.tool_places set overdue = true, held_until = now() + ${ms(LAST_MOMENT_MS)}
        where tool = $1 and held_until < now() and not overdue),
      freed as (delete from taskfleet.tool_places where tool = $1 and held_until < now() and overdue),
      past as (delete from taskfleet.tool_starts s using taskfleet.tool_limits l where l.tool = $1 and ${IS_PAST} returning s.id)
    update taskfleet.tool_limits set starts = starts - (select count(*) from past) where tool = $1 and exists (table past)`,
};

/**
 * Takes a tool's lock, runs `updates`, drops what has expired, and gives the rows of `decision`. It is all one round
 * trip, so that no process can freeze while it has the lock.
 */
export function underToolLock<Row extends object>(
  pool: Pool,
  tool: string,
  updates: Statement[],
  decision: Statement,
): Promise<Row[]> {
  return transaction(pool, { byIndex: true }, async (connection, commit) => {
    const send = ({ values = [], ...statement }: Statement) =>
      connection.query<Row>({ ...statement, values: [tool, ...values] });
    const before = Promise.all([LOCK, ...updates, DROP_EXPIRED].map(send));
    const [, { rows }] = await Promise.all([before, send(decision), commit()]);
    return rows;
  });
}
