import type { Tool } from "../../../sdk/index.ts";
import { toJson, type Pool, type Queryable } from "../../db/index.ts";
import { hasLine, ms, TICKETS, underToolLock } from "./tables.ts";

// The tool service's side of a tool's limits.

export type ToolLimits = Pick<Tool, "name" | "concurrency" | "rateLimit">;

export interface PlaceRequest {
  /** The place will have this id. */
  id: string;
  tenant: string;
  /** Whether its task has come to the front of the line. Otherwise it gets a place only if nobody is in line. */
  hasTurn: boolean;
  /** The wait by which its task was called. */
  ticket?: string | undefined;
}

/** All that one tool service has to say about one tool. Any of it but `wanted` may be said twice. */
export interface PlaceNews {
  wanted: PlaceRequest[];
  /** The places to keep for `holdMs` more. */
  renewed: { id: string; tenant: string; hasBegun: boolean }[];
  /** The calls whose code has begun, and those whose code never will. */
  begun: string[];
  withdrawn: string[];
  freed: string[];
  /** The tickets of calls that have given up waiting. */
  spent: string[];
  holdMs: number;
  callMs: number | null;
}

export interface Grant {
  granted: string[];
  /** Postgres's time, in milliseconds since the epoch. */
  now: number;
  /** If the rate limit is used up, the least time until it is not. */
  opensInMs: number | null;
}

const UNSPENT = "state <> 'pending' and key is not null";

const NEW_LIMITS = `
  insert into taskfleet.tool_limits (tool) select $1::text
  where not exists (select from taskfleet.tool_limits where tool = $1)`;

// A place is inserted again if it has been freed meanwhile, as after a freeze, since its code is still running.
const REPORT = `
  with renewed as (select * from json_to_recordset($6) as (id uuid, tenant text, "hasBegun" boolean)),
    kept as (
      insert into taskfleet.tool_places (id, tool, tenant, taken_at, held_until)
      select id, $1, tenant, now(), now() + ${ms("$11::float")} from renewed where $2::bigint is not null
      on conflict (id) do update set held_until = excluded.held_until, overdue = false),
    dated as (
      update taskfleet.tool_starts
      set started_by = case when id = any($7::uuid[]) then now() when id = any($8::uuid[]) then '-infinity' else now() + ${ms("$11")} end
      where id = any($7::uuid[] || $8::uuid[] || array(select id from renewed where not "hasBegun"))),
    freed as (delete from taskfleet.tool_places where id = any($9::uuid[])),
    spent as (update taskfleet.waits set key = null where id = any($10::uuid[]) and ${UNSPENT})
  update taskfleet.tool_limits set concurrency = $2, max_starts = $3, per_ms = $4, call_ms = coalesce($5::float, call_ms)
  where tool = $1 and (concurrency, max_starts, per_ms, call_ms) is distinct from ($2, $3::bigint, $4::bigint, coalesce($5, call_ms))`;

// The room goes first to the runs that are in their turn, then to tickets as they were called, and last to newcomers.
// A ticket whose task is not here yet takes its share all the same, and so keeps it.
const GRANT = `
  with limits as (select * from taskfleet.tool_limits where tool = $1),
    wanted as (
      select * from rows from (json_to_recordset($2) as (id uuid, tenant text, "hasTurn" boolean, ticket uuid)) with ordinality),
    tickets as (${TICKETS}),
    claims as (
      select wanted.id, tenant, ticket, ordinality,
        case when "hasTurn" then coalesce(called_at, '-infinity') else 'infinity' end as rank
      from wanted left join tickets on tickets.id = ticket
      where "hasTurn" or ${hasLine("$1")} is null
      union all
      select null, null, null, null, called_at from tickets where not exists (select from wanted where ticket = tickets.id)),
    granted as (
      select * from (
        select * from claims order by rank, ordinality limit (
          select greatest(0, least(concurrency - (select count(*) from taskfleet.tool_places where tool = $1), max_starts - starts))
          from limits)) served
      where id is not null),
    placed as (
      insert into taskfleet.tool_places (id, tool, tenant, taken_at, held_until)
      select id, $1, tenant, now(), now() + ${ms("$3::float")} from granted, limits where concurrency is not null),
    started as (
      insert into taskfleet.tool_starts (id, tool, tenant, started_by)
      select id, $1, tenant, now() + ${ms("$3")} from granted, limits where max_starts is not null returning id),
    counted as (
      update taskfleet.tool_limits set starts = starts + (select count(*) from started) where tool = $1 and exists (table started)),
    spent as (update taskfleet.waits set key = null where id = any(array(select ticket from granted)) and ${UNSPENT})
  select array(select id::text from granted) as granted, extract(epoch from clock_timestamp())::float * 1000 as now,
    case when starts + (select count(*) from started) >= max_starts then per_ms + 1000 * extract(epoch from
      least(now(), (select min(started_by) from taskfleet.tool_starts where tool = $1)) - now())::float end as "opensInMs"
  from limits`;

/** Stores a tool service's news of a tool that has limits, and gives places to as many of its calls as may have one. */
export async function exchangePlaces(db: Pool, tool: ToolLimits, news: PlaceNews): Promise<Grant> {
  const { wanted, renewed, begun, withdrawn, freed, spent, holdMs, callMs } = news;
  const { concurrency, maxStarts, perMs } = limitsRow(tool);
  const values = [concurrency, maxStarts, perMs, callMs, toJson(renewed), begun, withdrawn, freed, spent, holdMs];
  const updates = [
    { name: "new-tool-limits", text: NEW_LIMITS },
    { name: "report-places", text: REPORT, values },
  ];
  const decision = { name: "grant-places", text: GRANT, values: [toJson(wanted), holdMs] };
  const [grant] = await underToolLock<Grant>(db, tool.name, updates, decision);
  if (!grant) throw new Error(`The limits of ${tool.name} are not stored`);
  return grant;
}

/** Lets the lines of these tools move by the limits that they have now, which may be none. */
export async function updateToolLimits(db: Queryable, tools: ToolLimits[]): Promise<void> {
  await db.query(
    `update taskfleet.tool_limits l set concurrency = r.concurrency, max_starts = r."maxStarts", per_ms = r."perMs"
     from json_to_recordset($1) as r (tool text, concurrency bigint, "maxStarts" bigint, "perMs" bigint)
     where l.tool = r.tool and (l.concurrency, l.max_starts, l.per_ms) is distinct from (r.concurrency, r."maxStarts", r."perMs")`,
    [toJson(tools.map(limitsRow))],
  );
}

function limitsRow({ name, concurrency, rateLimit }: ToolLimits) {
  return { tool: name, concurrency, maxStarts: rateLimit?.max, perMs: rateLimit?.perMs };
}
