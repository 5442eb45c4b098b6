import { sql, type RawBuilder } from "kysely";
import type { Signal } from "../../../sdk/client/schemas.ts";
import { toJson, utc, type Queryable, type RowOf } from "../../db/index.ts";
import { query, refAt, type signals } from "../model/tables.ts";
import type { SignalRequest, TaskRef } from "../model/task.ts";

export type SignalRow = RowOf<typeof signals.columns>;

/** An open wait for a signal. */
export interface Listener {
  id: string;
  task: TaskRef;
  schema: SignalRequest["schema"] | null;
  /** Whether its timeout has come. */
  isDue: boolean;
  /** Whether its task has a sleep that is due. */
  isOutrun: boolean;
}

/** A pending signal, with the oldest of the waits that may take it. */
export interface Offer extends Pick<SignalRow, "id" | "name" | "data"> {
  listeners: Listener[];
}

/** The signals that a wait of one tree could take, or with no tree those that any wait could. */
export interface SignalFilter {
  tenant: string;
  names: string[];
  rootId: string | null;
}

const OFFERS_AT_ONCE = 64;

/**
 * SQL: the oldest `Listener`s for the signal `s`. A wait may take a signal if their times overlap. So the winner of a
 * race with a timeout does not depend on how late anybody looks. Each part of the union has its own index.
 */
function listenersFor(limit: string, except: string[] = []): RawBuilder<Listener> {
  const oldest = (scope: string): RawBuilder<unknown> => sql`(
    select w.id, w.request->'schema' as schema, coalesce(w.expires_at <= now(), false) as "isDue",
      exists (
        select from taskfleet.waits
        where task_id = w.task_id and kind = 'sleep' and state = 'pending' and expires_at <= now() offset 0) as "isOutrun",
      ${sql.raw(refAt("w.task_id"))} as task
    from taskfleet.waits w
    where ${sql.raw(scope)} and w.state = 'pending' and w.kind = 'signal' and w.request->>'name' = s.name
      and w.created_at <= s.expires_at and coalesce(s.created_at <= w.expires_at, true)
      and not s.misfits ? w.id::text and w.id <> all(${except}::uuid[])
      and (s.agents is null or s.agents ? (select entry_agent from taskfleet.tasks where id = w.root_id))
    order by w.id limit ${sql.raw(limit)})`;
  return sql`${oldest("s.root_id is null and w.tenant = s.tenant")}
    union all ${oldest("s.task_id = s.root_id and w.root_id = s.root_id")}
    union all ${oldest("s.task_id <> s.root_id and w.task_id = s.task_id")}`;
}

/** SQL: whether any open wait may take the signal `s`. */
export const HAS_LISTENER = sql<boolean>`exists (${listenersFor("1")})`;

/**
 * The oldest pending signals that some wait may take, leaving out the signals and waits in `except`. The nth of a name
 * comes with n waits, since each of those before it may take one.
 */
export async function findOffers(db: Queryable, filter: SignalFilter | undefined, except: string[]): Promise<Offer[]> {
  const chosen = filter
    ? sql`s.tenant = ${filter.tenant} and s.name = any(${filter.names}) and (s.root_id is null or s.root_id = ${filter.rootId})`
    : sql`true`;
  const { rows } = await sql<Offer>`
    select id, name, data, (select json_agg(listener) from (${listenersFor("s.place", except)}) listener) as listeners
    from (
      select *, row_number() over (partition by tenant, name order by created_at, id) as place from (
        select * from taskfleet.signals s
        where state = 'pending' and ${chosen} and id <> all(${except}::uuid[]) and exists (${listenersFor("1", except)})
        order by created_at, id limit ${OFFERS_AT_ONCE}) oldest) s
    order by created_at, id`.execute(query(db));
  return rows;
}

/** The wait that would take a signal if it were sent now. */
export async function findListener(
  db: Queryable,
  { tenant, name, rootId, taskId, agents }: Pick<SignalRow, "tenant" | "name" | "rootId" | "taskId" | "agents">,
): Promise<Listener | undefined> {
  const { rows } = await sql<{ listener: Listener }>`
    select to_json(listener) as listener
    from (values (${tenant}, ${name}, ${rootId}::uuid, ${taskId}::uuid, ${agents && toJson(agents)}::jsonb, '[]'::jsonb, now(), now()))
        as s (tenant, name, root_id, task_id, agents, misfits, created_at, expires_at),
      lateral (${listenersFor("1")}) listener`.execute(query(db));
  return rows[0]?.listener;
}

export function readSignal(db: Queryable, id: string): Promise<SignalRow | undefined> {
  return query(db).selectFrom("signals").selectAll().where("id", "=", id).executeTakeFirst();
}

export function publicSignal({ id, name, state, takenBy, createdAt, expiresAt }: SignalRow): Signal {
  return { id, name, state, takenBy, createdAt: utc(createdAt), expiresAt: utc(expiresAt) };
}
