import { sql, type Expression, type SqlBool } from "kysely";
import type { Tool } from "../../sdk/index.ts";
import { anyOf, deleteInBatches, fromNow, toJson, type Queryable } from "../db/index.ts";
import type { CallOutcome, RuleTerms } from "../tools/index.ts";
import { effects, query } from "./tables.ts";

/** A call, as far as the ledger records it. */
export interface LedgerCall {
  scope: string;
  key: string;
  /** Of the tool's name and its arguments. */
  fingerprint: string;
  tool: Pick<Tool, "name" | "kind">;
  caller: { tenant: string };
  /** Null for a direct call. */
  run: { task: { id: string; rootId: string }; lease: number } | null;
}

export type CallKey = Pick<LedgerCall, "scope" | "key">;

/** A row of the ledger. Only an external call's, or that of a write in another database, can lack its outcome. */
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
  /** Of an adopted tool: its worker's name for the last attempt. */
  tryId: string | null;
  /** Of a write in another database that has no outcome: the try that may have committed there. */
  inDoubt: { database: string; callId: string; tryId: string } | null;
}

export type EarlierAttempt = Pick<Effect, "attempt" | "cause" | "outcome">;

/** What an external call stores before it acts. The arguments and terms are for a question about its outcome. */
export interface Intent {
  arguments: unknown;
  terms?: RuleTerms;
  runningForMs: number;
  tryId?: string;
}

/** The trigger `check_effect` raises this inside the COMMIT of a row whose run no longer holds its lease. */
export const LEASE_LOST_STATE = "TF001";
export const ENDED_TRANSACTION_STATE = "TF002";

/** SQL: an `Effect` as JSON, or null. */
export const effectAt = (scope: string, key: string): string => `
  (select json_build_object(
     'fingerprint', fingerprint, 'outcome', outcome, 'attempt', attempt, 'taskId', task_id, 'lease', lease, 'cause', cause,
     'running', coalesce(outcome is null and running_until > now(), false), 'tryId', try_id,
     'inDoubt', case when outcome is null and database is not null
       then json_build_object('database', database, 'callId', call_id, 'tryId', try_id) end)
   from taskfleet.effects where scope = ${scope} and key = ${key})`;

/** SQL: the external calls that have no outcome, with what a person needs to decide one. */
export const OPEN_CALLS = "(select * from taskfleet.effects where outcome is null and arguments is not null)";

/** What a run must know of a call that an earlier run of its task made. */
export interface StoredEffect {
  key: string;
  tool: string;
  fingerprint: string;
  finished: boolean;
  /** False only if the tool said that it failed. */
  mayHaveActed: boolean;
}

/** SQL: a scope's `StoredEffect`s, as a JSON array. */
export const effectsIn = (scope: string): string => `
  (select coalesce(json_agg(effect), '[]') from (
    select key, tool, fingerprint, outcome is not null as finished,
      outcome->>'status' is distinct from 'error' or outcome->>'done' is not null as "mayHaveActed"
    from taskfleet.effects where scope = ${scope}) effect)`;

export async function readEffect(db: Queryable, { scope, key }: CallKey): Promise<Effect | null> {
  const { rows } = await db.query<{ effect: Effect | null }>(`select ${effectAt("$1", "$2")} as effect`, [scope, key]);
  return rows[0]?.effect ?? null;
}

/** How long a write's transaction may be idle, and how long one of its statements may take. */
export interface WriteLimits {
  idleMs: number;
  statementMs: number;
}

/**
 * In a write's own transaction: sets its limits, and takes the call's key, waiting for any transaction that is taking it
 * too. False if it was taken.
 */
export async function openWrite(
  db: Queryable,
  call: LedgerCall,
  { idleMs, statementMs }: WriteLimits,
): Promise<boolean> {
  const { scope, key, caller, run, tool, fingerprint } = call;
  const owner = { tenant: caller.tenant, rootId: run?.task.rootId, taskId: run?.task.id, lease: run?.lease };
  const values = [toJson({ ...owner, scope, key, tool: tool.name, fingerprint }), idleMs, statementMs];
  const { rows } = await db.query<{ opened: boolean }>("select taskfleet.open_write($1, $2, $3) as opened", values);
  return rows[0]?.opened === true;
}

/** Stores a write's outcome. It fails the transaction with `ENDED_TRANSACTION_STATE` if that is not the one that was opened. */
export async function closeWrite(db: Queryable, { scope, key }: LedgerCall, outcome: CallOutcome): Promise<void> {
  await db.query("select taskfleet.close_write($1, $2, $3)", [scope, key, toJson(outcome)]);
}

/** Stores an external call's intent, under its key. False if that was taken. */
export async function openEffect(db: Queryable, call: LedgerCall, intent: Intent): Promise<boolean> {
  const { scope, key, caller, run, tool, fingerprint } = call;
  const { rowCount } = await db.query(
    `insert into taskfleet.effects
       (scope, key, tenant, root_id, task_id, lease, tool, kind, fingerprint, running_until, arguments, try_id, terms)
     values ($1, $2, $3, $4, $5, $6, $7, $8, $9, now() + $10 * interval '1 ms', $11, $12, $13) on conflict do nothing`,
    [scope, key, caller.tenant, run?.task.rootId, run?.task.id, run?.lease, tool.name, tool.kind, fingerprint].concat([
      intent.runningForMs,
      toJson(intent.arguments),
      intent.tryId,
      toJson(intent.terms ?? {}),
    ]),
  );
  return rowCount === 1;
}

/** Begins another attempt at an external call. False if someone else has, or the last one has ended after all. */
export async function reopenEffect(db: Queryable, call: LedgerCall, after: Effect, intent: Intent): Promise<boolean> {
  const { scope, key, run } = call;
  const { numUpdatedRows } = await query(db)
    .updateTable("effects")
    .set({
      attempt: after.attempt + 1,
      taskId: run?.task.id ?? null,
      lease: run?.lease ?? null,
      runningUntil: fromNow(intent.runningForMs),
      arguments: toJson(intent.arguments),
      tryId: intent.tryId ?? null,
      terms: toJson(intent.terms ?? {}),
      outcome: null,
      cause: null,
    })
    .where((eb) => eb.and({ scope, key, attempt: after.attempt }))
    .where("outcome", after.outcome ? "is not" : "is", null)
    .executeTakeFirstOrThrow();
  return numUpdatedRows === 1n;
}

function updateOpenAttempt(db: Queryable, { scope, key }: CallKey, attempt: number, tryId?: string) {
  return query(db)
    .updateTable("effects")
    .where((eb) => eb.and({ scope, key, attempt, tryId, outcome: null }));
}

/**
 * Takes back an attempt of which nothing happened, so that the row says what it said `before`. The next attempt has the
 * same number, so one that may be reported twice is named by its `tryId`.
 */
export async function withdrawAttempt(
  db: Queryable,
  call: CallKey,
  before: EarlierAttempt | null,
  tryId?: string,
): Promise<void> {
  const { scope, key } = call;
  if (!before) {
    await query(db)
      .deleteFrom("effects")
      .where((eb) => eb.and({ scope, key, attempt: 1, tryId, outcome: null }))
      .execute();
    return;
  }
  const { attempt, cause, outcome } = before;
  await updateOpenAttempt(db, call, attempt + 1, tryId)
    .set({
      attempt,
      cause,
      lease: null,
      tryId: null,
      runningUntil: null,
      ...(outcome && { outcome: toJson(outcome), arguments: null }),
    })
    .execute();
}

/** The heartbeat of an attempt. One that arrives after the attempt has been given up changes nothing. */
export async function markRunning(db: Queryable, call: CallKey, attempt: number, forMs: number): Promise<void> {
  await updateOpenAttempt(db, call, attempt)
    .where("cause", "is", null)
    .set({ runningUntil: fromNow(forMs) })
    .execute();
}

/** Says that an attempt is over and may have taken effect. For `holdMs` more, the call is still this process's. */
export async function markUnknown(
  db: Queryable,
  call: CallKey,
  attempt: number,
  { cause, holdMs }: { cause: string; holdMs: number },
): Promise<void> {
  await updateOpenAttempt(db, call, attempt)
    .set({ cause: cause.replaceAll("\0", "\uFFFD"), runningUntil: fromNow(holdMs) })
    .execute();
}

/** An external call's first outcome stands. With `attempt`, it is stored only if no later attempt has begun. */
export async function closeEffect(
  db: Queryable,
  call: CallKey,
  outcome: CallOutcome,
  attempt?: number,
): Promise<boolean> {
  const { rowCount } = await db.query(
    `update taskfleet.effects set outcome = $4, arguments = null, cause = null
     where scope = $1 and key = $2 and attempt = coalesce($3, attempt) and outcome is null`,
    [call.scope, call.key, attempt, toJson(outcome)],
  );
  return rowCount === 1;
}

export async function deleteTreeEffects(db: Queryable, rootIds: string[]): Promise<void> {
  await query(db).deleteFrom("effects").where("rootId", "=", anyOf(rootIds)).execute();
}

/** Deletes the rows of the calls that MCP clients made before `cutoff`, except those that `keep` holds for. */
export function deleteOldDirectEffects(
  db: Queryable,
  cutoff: string,
  keep: (row: string) => Expression<SqlBool>,
  signal?: AbortSignal,
): Promise<void> {
  return deleteInBatches(
    db,
    effects,
    sql`root_id is null and created_at < ${cutoff} and not ${keep("effects")}`,
    signal,
  );
}
