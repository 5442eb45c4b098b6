import type { Message, Metadata } from "../../../sdk/client/schemas.ts";
import { selectList, type Queryable } from "../../db/index.ts";
import { weigh } from "../../large-values/index.ts";
import { KINDS_FOR_PEOPLE } from "../model/state-machine.ts";
import type { Stored, StoredApproval, TreePart } from "../model/stored.ts";
import { isAwaited, taskColumns } from "../model/tables.ts";
import type { MapItem, TaskRow, WaitRow } from "../model/task.ts";
import { ifWithin, IS_OPEN, lineagesOf, OPEN_WAIT, TASKS_AND_LEASES } from "./load-trees.ts";

// The answers to what a change asks beyond its snapshot. Each is served by an index, and costs what it returns.

/** Thrown through a change that has asked something new. It can be run again once that has been read. */
export class Unread extends Error {
  /** It is `heavy` if the answer is too large to be read in a batch that other tenants share. */
  readonly read: () => Promise<"read" | "heavy">;

  constructor(read: Unread["read"]) {
    super("The change needs a read");
    this.read = read;
  }
}

/** About what a task's row and its wait weigh together. */
const TASK_BYTES = 1_500;
const COMPLETED_ITEM_BYTES = 50;

const OPEN_CHILD = "root_id = $1 and parent_id is not null and phase <> 'ended'";
const NOT_EXCEPTED = "id not in (select unnest($2::uuid[]))";
const ONE_OVER_LIMIT = "least($2::float + 1, 1e9)::integer";

/** Each gives one row, whose column `answer` is null if there is none, or if it would be over the limit in `$2`. */
const QUERIES = {
  input: `select ${ifWithin("input", "$2::float")} as answer from taskfleet.tasks where id = $1`,
  metadata: `select ${ifWithin("metadata", "$2::float")} as answer from taskfleet.tasks where id = $1`,
  approval: `
    select to_json(found) as answer from (
      select id, task_id as "taskId", state, expires_at as "expiresAt", remind_at as "remindAt",
        ${isAwaited("w")} as awaited
      from taskfleet.waits w where scope = $1 and key = $2 and kind = 'approval') found`,
  openWait: `
    select to_json(found) as answer from (
      select ${OPEN_WAIT}, w.request, w.inherited from (select * from taskfleet.waits where id = $2 offset 0) w
      where w.root_id = $1 and ${IS_OPEN}) found`,
  countOpenWaits: `
    select count(*)::integer as answer from unnest($1::uuid[]) wanted (id),
      lateral (select state from taskfleet.waits where id = wanted.id offset 0) w
    where state = 'pending'`,
  nextForPerson: `
    select id as answer from (
      select own.id from unnest('{${KINDS_FOR_PEOPLE.join()}}'::text[]) each_kind, lateral (
        select w.id from taskfleet.waits w
        where w.task_id = $1 and w.kind = each_kind and ${IS_OPEN} and ${NOT_EXCEPTED} order by w.id limit 1) own
      union all
      (select shown_wait from taskfleet.tasks
       where parent_id = $1 and shown_wait is not null and ${NOT_EXCEPTED} order by shown_wait limit 1)) candidates
    order by id limit 1`,
  lineage: `select to_json(found) as answer from (${lineagesOf("array[$1::uuid]")}) found`,
  subtree: `
    with recursive descent (task_id, wait_id) as (
        select $1::uuid, null::uuid
        union all
        select below.* from descent, taskfleet.waits w, lateral (
          select case when w.kind = 'child' then w.id end, w.id
          union all
          select id, null from (
            select id, phase from taskfleet.tasks
            where map_id = case when w.kind = 'map' then (w.request->>'id')::uuid end offset 0) mapped
          where phase <> 'ended') below
        where w.task_id = descent.task_id and ${IS_OPEN}),
      found as materialized (select * from descent where task_id is distinct from $1 limit ${ONE_OVER_LIMIT}),
      part as materialized (select t.* from found, lateral (select * from taskfleet.tasks where id = found.task_id offset 0) t)
    select to_json(subtree) as answer from (
      select ${TASKS_AND_LEASES},
        (select coalesce(json_agg(wait), '[]') from found, lateral (
          select ${OPEN_WAIT} from taskfleet.waits w where w.id = found.wait_id offset 0) wait) as waits
      where (select count(*) from found) <= $2::float) subtree`,
  countDelegated: `
    with recursive descent (id) as (
      select $1::uuid
      union all
      select w.id from descent, taskfleet.waits w where w.task_id = descent.id and w.kind = 'child' and w.state = 'pending')
    select count(*)::integer as answer from (select from descent where id <> $1 and ${NOT_EXCEPTED} limit $3) counted`,
  hasActiveChild: `
    select exists (
      select from unnest('{ready,delayed,running}'::text[]) each_phase, lateral (
        select from taskfleet.tasks where ${OPEN_CHILD} and phase = each_phase and ${NOT_EXCEPTED} limit 1) active) as answer`,
  childrenToRun: `
    select coalesce(json_agg(task order by task.depth, task.id), '[]') as answer from (
      select ${selectList("t", taskColumns)} from taskfleet.tasks t
      where ${OPEN_CHILD} and phase in ('ready', 'delayed') limit ${ONE_OVER_LIMIT}) task
    having count(*) <= $2::float`,
  mapItems: `
    with item as materialized (
      select place, fingerprint, input from taskfleet.map_items
      where root_id = $1 and map_id = $3 and place >= $4 order by place limit $5)
    select (select coalesce(json_agg(item order by place), '[]') from item) as answer
    where (select coalesce(sum(octet_length(input::text)), 0) from item) <= $2::float`,
  completedItems: `
    select coalesce(json_agg(json_build_array(map_place, scope) order by map_place), '[]') as answer from (
      select * from (select map_place, scope, state from taskfleet.tasks where map_id = $1 offset 0) mapped
      where state = 'completed' limit ${ONE_OVER_LIMIT}) completed
    having count(*) <= $2::float`,
  lastExpiryBelow: `
    with recursive ascent (ancestor, expires_at) as (
        select t.parent_id, l.expires_at
        from (select id, parent_id from taskfleet.tasks where ${OPEN_CHILD} and phase = 'running' offset 0) t,
          lateral (select expires_at from taskfleet.leases where task_id = t.id offset 0) l
        union
        select t.parent_id, ascent.expires_at from ascent, taskfleet.tasks t where t.id = ascent.ancestor and t.id <> $2)
    select to_json(max(expires_at)) as answer from ascent where ancestor = $2`,
} satisfies Record<keyof Stored, string>;

export interface FurtherReads {
  stored: Stored;
  /** About how many bytes have been read so far. */
  weight(): number;
}

/** For one transaction. A read of more than `maxBytes` is not made. */
export function furtherReads(connection: Queryable, maxBytes: number): FurtherReads {
  let weight = 0;

  /** `ifNone` is the answer when the query has none. Without it, none means that the answer is over the limit. */
  function question<Answer>(name: keyof Stored, ifNone?: Answer): (...values: unknown[]) => Answer {
    const answers = new Map<string, Answer>();
    return (...values) => {
      const key = JSON.stringify(values);
      const known = answers.get(key);
      if (known !== undefined) return known;
      throw new Unread(async () => {
        const statement = { name: `stored-${name}`, text: QUERIES[name], values };
        const answer = (await connection.query<{ answer: Answer | null }>(statement)).rows[0]?.answer ?? ifNone;
        if (answer === undefined) return "heavy";
        weight += weigh(answer);
        answers.set(key, answer);
        return "read";
      });
    };
  }

  const input = question<Message>("input");
  const metadata = question<Metadata>("metadata");
  const subtree = question<TreePart>("subtree");
  const childrenToRun = question<TaskRow[]>("childrenToRun");
  const mapItems = question<MapItem[]>("mapItems");
  const completedItems = question<[number, string][]>("completedItems");
  const stored: Stored = {
    input: (taskId) => input(taskId, maxBytes),
    metadata: (rootId) => metadata(rootId, maxBytes),
    subtree: (taskId) => subtree(taskId, Math.floor(maxBytes / TASK_BYTES)),
    childrenToRun: (rootId) => childrenToRun(rootId, Math.floor(maxBytes / TASK_BYTES)),
    mapItems: (rootId, ...range) => mapItems(rootId, maxBytes, ...range),
    completedItems: (mapId) => completedItems(mapId, Math.floor(maxBytes / COMPLETED_ITEM_BYTES)),
    approval: question<StoredApproval | null>("approval", null),
    openWait: question<WaitRow | null>("openWait", null),
    countOpenWaits: question("countOpenWaits", 0),
    nextForPerson: question<string | null>("nextForPerson", null),
    lineage: question<TreePart>("lineage", { tasks: [], leases: [], waits: [] }),
    countDelegated: question("countDelegated", 0),
    hasActiveChild: question("hasActiveChild", false),
    lastExpiryBelow: question<string | null>("lastExpiryBelow", null),
  };
  return { stored, weight: () => weight };
}
