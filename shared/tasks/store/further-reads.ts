import type { Message, Metadata } from "../../../sdk/client/schemas.ts";
import { selectList, type Queryable } from "../../db/index.ts";
import { weigh } from "../../large-values/index.ts";
import { KINDS_FOR_PEOPLE } from "../model/state-machine.ts";
import type { Stored, StoredApproval, TreePart } from "../model/stored.ts";
import { isAwaited, taskColumns } from "../model/tables.ts";
import type { TaskRow, WaitRow } from "../model/task.ts";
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

const OPEN_CHILD = "root_id = $1 and parent_id is not null and phase <> 'ended'";
const NOT_EXCEPTED = "id not in (select unnest($2::uuid[]))";

/** Each gives one row, whose column `answer` is null if there is none, or if it would be over the limit in `$2`. */
const QUERIES = {
  input: `select ${ifWithin("input", "$2::float")} as answer from taskfleet.tasks where id = $1`,
  metadata: `select ${ifWithin("metadata", "$2::float")} as answer from taskfleet.tasks where id = $1`,
  approval: `
    select to_json(found) as answer from (
      select id, task_id as "taskId", state, expires_at as "expiresAt", ${isAwaited("w")} as awaited
      from taskfleet.waits w where scope = $1 and key = $2 and kind = 'approval') found`,
  openWait: `
    select to_json(found) as answer from (
      select ${OPEN_WAIT}, w.request, w.inherited from taskfleet.waits w
      where w.id = $2 and w.root_id is not distinct from $1 and ${IS_OPEN}) found`,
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
        select case when w.kind = 'child' then w.id end, w.id
        from descent, taskfleet.waits w where w.task_id = descent.task_id and ${IS_OPEN}),
      found as materialized (select * from descent where wait_id is not null limit least($2::float + 1, 1e9)::integer),
      part as materialized (select t.* from found, lateral (select * from taskfleet.tasks where id = found.task_id offset 0) t)
    select to_json(subtree) as answer from (
      select ${TASKS_AND_LEASES},
        (select coalesce(json_agg(wait), '[]') from found, lateral (
          select ${OPEN_WAIT} from taskfleet.waits w where w.id = found.wait_id offset 0) wait) as waits
      where (select count(*) from found) <= $2::float) subtree`,
  countOpenChildren: `
    select count(*)::integer as answer from (
      select from taskfleet.tasks where ${OPEN_CHILD} and ${NOT_EXCEPTED} limit $3) counted`,
  hasActiveChild: `
    select exists (
      select from unnest('{ready,delayed,running}'::text[]) each_phase, lateral (
        select from taskfleet.tasks where ${OPEN_CHILD} and phase = each_phase and ${NOT_EXCEPTED} limit 1) active) as answer`,
  childrenToRun: `
    select coalesce(json_agg(task order by task.depth, task.id), '[]') as answer from (
      select ${selectList("t", taskColumns)} from taskfleet.tasks t
      where ${OPEN_CHILD} and phase in ('ready', 'delayed')) task`,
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
  const stored: Stored = {
    input: (taskId) => input(taskId, maxBytes),
    metadata: (rootId) => metadata(rootId, maxBytes),
    subtree: (taskId) => subtree(taskId, Math.floor(maxBytes / TASK_BYTES)),
    approval: question<StoredApproval | null>("approval", null),
    openWait: question<WaitRow | null>("openWait", null),
    countOpenWaits: question("countOpenWaits", 0),
    nextForPerson: question<string | null>("nextForPerson", null),
    lineage: question<TreePart>("lineage", { tasks: [], leases: [], waits: [] }),
    countOpenChildren: question("countOpenChildren", 0),
    hasActiveChild: question("hasActiveChild", false),
    childrenToRun: question<TaskRow[]>("childrenToRun", []),
    lastExpiryBelow: question<string | null>("lastExpiryBelow", null),
  };
  return { stored, weight: () => weight };
}
