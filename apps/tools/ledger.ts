import { toJson } from "../../shared/db/json.ts";
import type { Queryable } from "../../shared/db/postgres.ts";
import type { CallOutcome } from "../../shared/tools/call-protocol.ts";
import type { Call } from "./call.ts";

// No statement here has a name, because a write's run on a connection whose prepared statements each call drops.

/** A row of the ledger. Only an external call's can lack its outcome. */
export interface Effect {
  fingerprint: string;
  outcome: CallOutcome | null;
  attempt: number;
  /** The run that made the last attempt. */
  taskId: string | null;
  lease: number | null;
  /** Whether a tool service has lately said that it is still making the call. */
  running: boolean;
  /** Why the last attempt left no outcome, if its tool service lived to say. */
  cause: string | null;
}

/** What an external call stores before it acts. The arguments are for whoever may have to decide its outcome. */
export interface Intent {
  arguments: unknown;
  runningForMs: number;
}

/** Raised by the ledger's trigger, at the commit. */
export const LEASE_LOST_STATE = "TF001";

/** An `Effect` as JSON, or null. */
export const effectAt = (scope: string, key: string): string => `
  (select json_build_object(
     'fingerprint', fingerprint, 'outcome', outcome, 'attempt', attempt, 'taskId', task_id, 'lease', lease, 'cause', cause,
     'running', coalesce(outcome is null and running_until > now(), false))
   from taskfleet.effects where scope = ${scope} and key = ${key})`;

const OPEN_ATTEMPT = "scope = $1 and key = $2 and attempt = $3 and outcome is null";

export async function readEffect(db: Queryable, { scope, key }: Call): Promise<Effect | null> {
  const { rows } = await db.query<{ effect: Effect | null }>(`select ${effectAt("$1", "$2")} as effect`, [scope, key]);
  return rows[0]?.effect ?? null;
}

/** Takes the call's key, waiting for any transaction that is taking it too. False if it was taken. */
export async function openEffect(db: Queryable, call: Call, intent?: Intent): Promise<boolean> {
  const { scope, key, caller, run, tool, fingerprint } = call;
  const { rowCount } = await db.query(
    `insert into taskfleet.effects
       (scope, key, tenant, root_id, task_id, lease, tool, kind, fingerprint, running_until, arguments)
     values ($1, $2, $3, $4, $5, $6, $7, $8, $9, now() + $10 * interval '1 ms', $11) on conflict do nothing`,
    [scope, key, caller.tenant, run?.rootId, run?.taskId, run?.lease, tool.name, tool.kind, fingerprint].concat([
      intent?.runningForMs,
      intent && toJson(intent.arguments),
    ]),
  );
  return rowCount === 1;
}

/** Begins another attempt at an external call. False if someone else has, or the last one has ended after all. */
export async function reopenEffect(db: Queryable, call: Call, after: Effect, intent: Intent): Promise<boolean> {
  const { scope, key, run } = call;
  const { rowCount } = await db.query(
    `update taskfleet.effects
     set attempt = attempt + 1, task_id = $5, lease = $6, running_until = now() + $7 * interval '1 ms', arguments = $8,
       outcome = null, cause = null
     where scope = $1 and key = $2 and attempt = $3 and (outcome is null) = $4`,
    [scope, key, after.attempt, !after.outcome, run?.taskId, run?.lease, intent.runningForMs, toJson(intent.arguments)],
  );
  return rowCount === 1;
}

/** Takes back an attempt of which nothing happened, so that the row says what it said `before`. */
export async function withdrawAttempt(db: Queryable, { scope, key }: Call, before: Effect | null): Promise<void> {
  if (!before) {
    await db.query(`delete from taskfleet.effects where ${OPEN_ATTEMPT}`, [scope, key, 1]);
    return;
  }
  await db.query(
    `update taskfleet.effects
     set attempt = attempt - 1, lease = null, running_until = null, cause = $4, outcome = $5,
       arguments = case when $5::json is null then arguments end
     where ${OPEN_ATTEMPT}`,
    [scope, key, before.attempt + 1, before.cause, before.outcome && toJson(before.outcome)],
  );
}

/** A renewal that arrives after the attempt has been given up changes nothing. */
export async function markRunning(db: Queryable, { scope, key }: Call, attempt: number, forMs: number): Promise<void> {
  await db.query(
    `update taskfleet.effects set running_until = now() + $4 * interval '1 ms' where ${OPEN_ATTEMPT} and cause is null`,
    [scope, key, attempt, forMs],
  );
}

/** Says that an attempt is over and may have taken effect. For `holdMs` more, the call is still this process's. */
export async function markUnknown(
  db: Queryable,
  { scope, key }: Call,
  attempt: number,
  { cause, holdMs }: { cause: string; holdMs: number },
): Promise<void> {
  await db.query(
    `update taskfleet.effects set cause = $4, running_until = now() + $5 * interval '1 ms' where ${OPEN_ATTEMPT}`,
    [scope, key, attempt, cause.replaceAll("\0", "\uFFFD"), holdMs],
  );
}

/** The first outcome stands. With `attempt`, it is stored only if no later attempt has begun. */
export async function closeEffect(db: Queryable, call: Call, outcome: CallOutcome, attempt?: number): Promise<boolean> {
  const { rowCount } = await db.query(
    `update taskfleet.effects set outcome = $4, arguments = null, cause = null
     where scope = $1 and key = $2 and attempt = coalesce($3, attempt) and outcome is null`,
    [call.scope, call.key, attempt, toJson(outcome)],
  );
  return rowCount === 1;
}
