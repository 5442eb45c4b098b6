import { sqlState, toJson, type Queryable } from "../db/index.ts";
import { messageOf } from "../errors.ts";
import type { CallOutcome } from "../tools/index.ts";
import type { WriteLimits } from "./effects.ts";

// The one table that the fleet keeps in another database. Every function here runs there, inside a transaction.
//
// A try at a write holds its call's advisory lock from before it is announced until it ends. So whoever gets that lock
// afterwards knows the try's fate for good: it committed if, and only if, its receipt is there.

/** One try at a write in another database. */
export interface WriteTry {
  /** The same for every try at the call, and different in every fleet. */
  callId: string;
  tryId: string;
}

export interface Receipt extends WriteTry {
  fingerprint: string;
  outcome: CallOutcome;
}

// A schema named "taskfleet" would come first in the search path of a login of that name, and catch its new tables.
const SCHEMA = "taskfleet_ledger";
const TABLE = `${SCHEMA}.receipts`;
const CREATE_SCHEMA = `create schema if not exists ${SCHEMA};`;
const CREATE_TABLE =
  `create table if not exists ${TABLE} (call_id uuid primary key, try_id uuid not null, fingerprint text not null, ` +
  "outcome json not null, created_at timestamptz not null default now());";
const RECEIPTS = `select call_id as "callId", try_id as "tryId", fingerprint, outcome from ${TABLE}`;
const WRITABLE = "current_setting('transaction_read_only') = 'off'";
const lockOf = (callId: string): string => `hashtextextended(${callId}::text, 0)`;

const INSUFFICIENT_PRIVILEGE = "42501";
/** What `closeReceipt` fails with if its transaction is not the one that was opened. */
export const NO_GUARD_STATE = "34000";

/**
 * A held cursor is read to its end inside the COMMIT, and this one cannot be. So a tool's own COMMIT fails and rolls
 * back, and the company's database needs no trigger of ours for that.
 */
const GUARD = `declare taskfleet_guard cursor with hold for
  select concat('A write tool may not end the transaction that it is given')::integer`;

/** Creates the table if it is missing. If the login may not create it or use it, the error gives the SQL. */
export async function prepareReceipts(db: Queryable): Promise<void> {
  const { rows } = await db.query<{ login: string }>(
    `select quote_ident(current_user) as login, pg_advisory_xact_lock(${lockOf(`'${TABLE}'`)})`,
  );
  const login = rows[0]?.login;
  const refused = (why: string): Error =>
    new Error(
      `The login ${login} cannot keep receipts there (${why}). Have the database's owner run: ${CREATE_SCHEMA} ` +
        `${CREATE_TABLE} grant usage on schema ${SCHEMA} to ${login}; grant select, insert, delete on ${TABLE} to ${login};`,
    );
  const holds = async (condition: string): Promise<boolean> =>
    (await db.query(`select where ${condition}`)).rowCount === 1;
  try {
    // "If not exists" needs the right to create even when there is nothing to create.
    if (await holds(`to_regnamespace('${SCHEMA}') is null`)) await db.query(CREATE_SCHEMA);
    if (await holds(`to_regclass('${TABLE}') is null`)) await db.query(CREATE_TABLE);
  } catch (error) {
    throw sqlState(error) === INSUFFICIENT_PRIVILEGE ? refused(messageOf(error)) : error;
  }
  const rights = ["select", "insert", "delete"].map((right) => `has_table_privilege('${TABLE}', '${right}')`);
  if (!(await holds(rights.join(" and ")))) throw refused(`it lacks a right on ${TABLE}`);
}

/** Sets a write's limits, waits for any other try at the call, and gives the receipt that an earlier one has left. */
export async function openReceipt(
  db: Queryable,
  { callId }: WriteTry,
  { idleMs, statementMs }: WriteLimits,
): Promise<Receipt | undefined> {
  const [writable, , found] = await Promise.all([
    db.query(
      `select set_config('idle_in_transaction_session_timeout', $1, true), set_config('statement_timeout', $2, true),
         set_config('lock_timeout', $2, true) where ${WRITABLE}`,
      [idleMs, statementMs],
    ),
    db.query(`select pg_advisory_xact_lock(${lockOf("$1")})`, [callId]),
    // A later statement than the lock's, so that it sees the last holder's commit.
    db.query<Receipt>(`${RECEIPTS} where call_id = $1`, [callId]),
    db.query(GUARD),
  ]);
  if (writable.rowCount === 0) throw new Error("It is read-only");
  return found.rows[0];
}

/** Adds the receipt. The tool's deferred constraints are checked now, so that little can still fail or delay the COMMIT. */
export async function closeReceipt(db: Queryable, { callId, tryId, fingerprint, outcome }: Receipt): Promise<void> {
  // Not in one packet with the next, which would commit by itself if the tool has rolled back.
  await db.query("close taskfleet_guard; set constraints all immediate");
  const values = [callId, tryId, fingerprint, toJson(outcome)];
  await db.query(`insert into ${TABLE} (call_id, try_id, fingerprint, outcome) values ($1, $2, $3, $4)`, values);
}

/** Those of these tries that are certainly over. A standby has none of the primary's locks, and so cannot tell. */
export async function lockEndedTries<Try extends WriteTry>(db: Queryable, tries: Try[]): Promise<Try[]> {
  const { rows } = await db.query<{ id: string }>(
    `select id from unnest($1::uuid[]) id where ${WRITABLE} and pg_try_advisory_xact_lock(${lockOf("id")})`,
    [tries.map(({ callId }) => callId)],
  );
  const locked = new Set(rows.map(({ id }) => id));
  return tries.filter(({ callId }) => locked.has(callId));
}

const OF_TRIES = "where call_id = any($1) and try_id = any($2)";
const idsOf = (tries: WriteTry[]): string[][] => [tries.map(({ callId }) => callId), tries.map(({ tryId }) => tryId)];

/** The outcomes of those that have committed, by their `tryId`. */
export async function readReceipts(db: Queryable, tries: WriteTry[]): Promise<Map<string, CallOutcome>> {
  const { rows } = await db.query<Receipt>(`${RECEIPTS} ${OF_TRIES}`, idsOf(tries));
  return new Map(rows.map(({ tryId, outcome }) => [tryId, outcome]));
}

export async function deleteReceipts(db: Queryable, tries: WriteTry[]): Promise<void> {
  await db.query(`delete from ${TABLE} ${OF_TRIES}`, idsOf(tries));
}
