import { createHash } from "node:crypto";
import type { QueryConfig } from "pg";
import { PAUSED_AGENTS } from "../../agents/index.ts";
import { CHECKPOINT_WRITERS } from "../../checkpoints/index.ts";
import { BY_INDEX, toJson, type NamedMigration, type PendingRow } from "../../db/index.ts";
import { PIECE_WRITERS } from "../../large-values/index.ts";
import { SCHEDULE_WRITERS } from "../../schedules/index.ts";
import { ITEM_WRITERS } from "../../store-items/index.ts";
import { hasWebhooks, STANDING_SUBSCRIBERS, WEBHOOK_WRITERS } from "../../webhooks/index.ts";
import type { TreeSnapshot } from "../model/stored.ts";
import { contextKey, type TreeRef } from "../model/task.ts";
import * as taskWriters from "../model/writes.ts";
import { CONTEXT, LOAD_TREES, tryLock, type TreeRequest } from "./load-trees.ts";
import type { Receipt } from "./receipts.ts";

// Loading a batch and writing one are each one call of a function in Postgres. A function can take a lock and then read
// afresh, which one statement cannot, and it keeps its plans and its planner settings even behind PgBouncer.
//
// The functions are made from the statements that each table's owner declares, and named by a digest of their text. So
// a release that changes a statement brings its own functions, as a migration, and an older one keeps those that it has.

/** The longest that a batch waits for a row which somebody has locked, since all its other changes wait too. */
const LOCK_TIMEOUT_MS = 100;

const STATEMENTS = [
  ...Object.values(taskWriters),
  ...CHECKPOINT_WRITERS,
  ...PIECE_WRITERS,
  ...WEBHOOK_WRITERS,
  ...SCHEDULE_WRITERS,
  ...ITEM_WRITERS,
]
  .map(({ statement }) => statement)
  .sort((a, b) => Number(a.last) - Number(b.last) || (a.name < b.name ? -1 : 1));

/** What a batch that was decided without the lock has taken for granted. */
export interface Assumptions extends Pick<TreeSnapshot, "pausedAgents"> {
  /** The standing webhooks. */
  subscribers: TreeSnapshot["subscribers"];
  /** The earliest and the latest time that it took for the present. The first may be `maxLagMs` in the past. */
  from: string;
  to: string;
  maxLagMs: number;
  /** Each is a root with no open wait and no webhook of its own, in a context where no other tree is in line. */
  trees: (TreeRef & Pick<TreeSnapshot, "version" | "context" | "turns"> & { lease: number | null })[];
}

/** `stale` has the places, from 1, of the trees that are locked or not as assumed. If there is one, nothing was written. */
export interface Written {
  now: string;
  /** Of each root that the batch has written. */
  version: string;
  stale: number[] | null;
}

const sameSet = (one: string, other: string): string => `(${one} @> ${other} and ${one} <@ ${other})`;
const TREES = `rows from (json_to_recordset($1->'trees') as (
  key text, tenant text, "contextId" text, "rootId" uuid, version text, context jsonb, turns integer, lease integer))
  with ordinality r`;

const WRITE_BATCH = `
  declare
    _locked boolean[];
    _stale integer[];
    _fleet_is_same boolean;
  begin
    if $1 is not null then
      select array_agg(${tryLock("r.key")} order by r.ordinality) into _locked from ${TREES};
      select ${sameSet(PAUSED_AGENTS, 'a."pausedAgents"')} and ${sameSet(STANDING_SUBSCRIBERS, "a.subscribers")}
          and clock_timestamp() between a."to" and a."from" + a."maxLagMs" * interval '1 ms'
        into _fleet_is_same
        from json_to_record($1) a ("pausedAgents" text[], subscribers jsonb, "from" timestamptz, "to" timestamptz, "maxLagMs" float);
      select array_agg(r.ordinality) into _stale from ${TREES}
      where not (_fleet_is_same and _locked[r.ordinality])
        or r.version is distinct from (select xmin::text from taskfleet.tasks where id = r."rootId")
        or r.turns <> coalesce((select max(position) from taskfleet.turns where context_id = r."contextId" and tenant = r.tenant), 0)
        or exists (
          select from taskfleet.tasks
          where context_id = r."contextId" and tenant = r.tenant and turn is not null and id <> r."rootId" offset 0)
        or r.version is null and r.context is distinct from ${CONTEXT}
        or r.version is not null and (
          r.lease is distinct from (select number from taskfleet.leases where task_id = r."rootId")
          or exists (select from taskfleet.waits where task_id = r."rootId" and state = 'pending' offset 0)
          or ${hasWebhooks('r."rootId"')});
    end if;
    if _stale is null then
      ${STATEMENTS.map(({ text }, place) => `if $${place + 4} is not null then ${text.replaceAll("$1", () => `$${place + 4}`)}; end if;`).join("\n")}
      insert into taskfleet.receipts (writer, batch, written_at) values ($2, $3, now())
      on conflict (writer) do update set batch = excluded.batch, written_at = excluded.written_at;
    end if;
    return json_build_object('now', clock_timestamp(), 'version', pg_current_xact_id()::xid::text, 'stale', _stale);
  end`;

const LOAD = `begin return (select json_agg(snapshot) from (${LOAD_TREES}) snapshot); end`;
const SETTINGS = [...BY_INDEX, `lock_timeout = ${LOCK_TIMEOUT_MS}`].map((setting) => `set ${setting}`).join(" ");
const WRITE_TYPES = ["json", "uuid", "bigint", ...STATEMENTS.map(() => "json")];

const DIGEST = createHash("sha256").update([WRITE_BATCH, LOAD, SETTINGS].join()).digest("hex").slice(0, 12);
const define = (name: string, types: string[], body: string): string =>
  `create function taskfleet.${name}_${DIGEST}(${types.join()}) returns json language plpgsql ${SETTINGS} as $body$ ${body} $body$;`;

export const storeRoutines: NamedMigration = {
  owner: "fleet",
  name: `store-${DIGEST}`,
  migration: define("load_trees", ["json"], LOAD) + define("write_batch", WRITE_TYPES, WRITE_BATCH),
};

const CALL_LOAD = `select taskfleet.load_trees_${DIGEST}($1) as snapshots`;
const CALL_WRITE = `select taskfleet.write_batch_${DIGEST}(${WRITE_TYPES.map((_type, place) => `$${place + 1}`).join()}) as written`;

/** Answers `{snapshots}`, one for each request. To be current under a lock, it must be a later statement than that. */
export function loadTrees(requests: TreeRequest[]): QueryConfig {
  return { name: "load-trees", text: CALL_LOAD, values: [toJson(requests)] };
}

/** Answers `{written}`. Without `assumptions`, the transaction must hold the locks of the rows' contexts. */
export function writeBatch(rows: PendingRow[], receipt: Receipt, assumptions?: Assumptions): QueryConfig {
  const byStatement = new Map(STATEMENTS.map((statement): [typeof statement, object[]] => [statement, []]));
  for (const { statement, row } of rows) {
    const others = byStatement.get(statement);
    if (!others) throw new Error(`The store's functions lack the statement ${statement.name}`);
    others.push(row);
  }
  const trees = assumptions?.trees.map((tree) => ({ ...tree, key: contextKey(tree) }));
  const values = [
    assumptions && toJson({ ...assumptions, trees }),
    receipt.writer,
    receipt.batch,
    ...Array.from(byStatement.values(), (each) => (each.length > 0 ? toJson(each) : null)),
  ];
  return { name: "write-batch", text: CALL_WRITE, values };
}
