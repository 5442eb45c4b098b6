import { toJson } from "../../shared/db/json.ts";
import type { Queryable } from "../../shared/db/postgres.ts";
import type { CallOutcome } from "../../shared/tools/call-protocol.ts";
import type { Call } from "./call.ts";

/** A row of the ledger. Only an external call's can lack its outcome. */
export interface Effect {
  fingerprint: string;
  outcome: CallOutcome | null;
  attempt: number;
  /** Whether a tool service has lately said that it is still making the call. */
  running: boolean;
}

/** Raised by the ledger's trigger, at the commit. */
export const LEASE_LOST_STATE = "TF001";

/** An `Effect` as JSON, or null. */
export const effectAt = (scope: string, key: string): string => `
  (select json_build_object(
     'fingerprint', fingerprint, 'outcome', outcome, 'attempt', attempt, 'running', coalesce(running_until > now(), false))
   from taskfleet.effects where scope = ${scope} and key = ${key})`;

export async function readEffect(db: Queryable, { scope, key }: Call): Promise<Effect | null> {
  const { rows } = await db.query<{ effect: Effect | null }>(`select ${effectAt("$1", "$2")} as effect`, [scope, key]);
  return rows[0]?.effect ?? null;
}

/** Takes the call's key, waiting for any transaction that is taking it too. False if it was taken. */
export async function openEffect(db: Queryable, call: Call, runningForMs: number | null): Promise<boolean> {
  const { scope, key, caller, run, tool, fingerprint } = call;
  const { rowCount } = await db.query({
    name: "open-effect",
    text: `insert into taskfleet.effects (scope, key, tenant, root_id, task_id, lease, tool, kind, fingerprint, running_until)
           values ($1, $2, $3, $4, $5, $6, $7, $8, $9, now() + $10 * interval '1 ms') on conflict do nothing`,
    values: [
      scope,
      key,
      caller.tenant,
      run?.rootId,
      run?.taskId,
      run?.lease,
      tool.name,
      tool.kind,
      fingerprint,
      runningForMs,
    ],
  });
  return rowCount === 1;
}

/** Begins another attempt at an external call. False if someone else has, or the last one has ended after all. */
export async function reopenEffect(db: Queryable, call: Call, after: Effect, runningForMs: number): Promise<boolean> {
  const { rowCount } = await db.query(
    `update taskfleet.effects
     set attempt = attempt + 1, task_id = $4, lease = $5, running_until = now() + $6 * interval '1 ms'
     where scope = $1 and key = $2 and attempt = $3 and outcome is null`,
    [call.scope, call.key, after.attempt, call.run?.taskId, call.run?.lease, runningForMs],
  );
  return rowCount === 1;
}

/** Takes back an attempt that never left this process, so that nobody is asked about its outcome. */
export async function withdrawAttempt(db: Queryable, { scope, key }: Call, attempt: number): Promise<void> {
  const undo =
    attempt === 1
      ? "delete from taskfleet.effects"
      : "update taskfleet.effects set attempt = attempt - 1, running_until = null";
  await db.query(`${undo} where scope = $1 and key = $2 and attempt = $3 and outcome is null`, [scope, key, attempt]);
}

export async function markRunning(db: Queryable, call: Call, attempt: number, forMs: number): Promise<void> {
  await db.query(
    `update taskfleet.effects set running_until = now() + $4 * interval '1 ms'
     where scope = $1 and key = $2 and attempt = $3 and outcome is null`,
    [call.scope, call.key, attempt, forMs],
  );
}

/** The first outcome stands. */
export async function closeEffect(db: Queryable, { scope, key }: Call, outcome: CallOutcome): Promise<boolean> {
  const { rowCount } = await db.query({
    name: "close-effect",
    text: "update taskfleet.effects set outcome = $3 where scope = $1 and key = $2 and outcome is null",
    values: [scope, key, toJson(outcome)],
  });
  return rowCount === 1;
}
