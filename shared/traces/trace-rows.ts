import type { DeliveryAttempt } from "../../sdk/client/webhooks.ts";
import type { Queryable } from "../db/postgres.ts";
import { selectList } from "../db/row-writer.ts";
import { STORED_TASK, type StoredTask } from "../tasks/reads.ts";
import type { LeaseRow, TaskRef, WaitRequest, WaitState } from "../tasks/rows.ts";
import { spanColumns, type SpanRow } from "../tasks/spans.ts";
import { leaseColumns } from "../tasks/tables.ts";

export type PersonWait = Exclude<WaitRequest, { kind: "child" }> & {
  id: string;
  taskId: string;
  state: WaitState;
  result: unknown;
  createdAt: string;
  settledAt: string | null;
};

/** All that is stored about a task and its descendants. */
export interface TraceRows {
  now: string;
  /** Parents first. */
  tasks: StoredTask[];
  spans: SpanRow[];
  leases: LeaseRow[];
  waits: PersonWait[];
  deliveries: { id: string; taskId: string; type: string; attempts: DeliveryAttempt[] }[];
}

const all = (select: string): string => `(select coalesce(json_agg(row), '[]') from (${select}) row)`;

// One statement, so that every part is of the same moment.
const READ_TRACE = `
  with recursive family as (
    select $2::uuid as id
    union all select t.id from taskfleet.tasks t join family on t.parent_id = family.id where t.root_id = $1
  ), ids as (select array_agg(id) as ids from family)
  select to_json(clock_timestamp()) as now,
    (select coalesce(json_agg(task), '[]') from (
      select ${STORED_TASK} from taskfleet.tasks t where t.id = any(ids) order by t.depth, t.id) row) as tasks,
    ${all(`select ${selectList("s", spanColumns)} from taskfleet.spans s where task_id = any(ids) order by lease, number`)} as spans,
    ${all(`select ${selectList("l", leaseColumns)} from taskfleet.leases l where task_id = any(ids)`)} as leases,
    ${all(`select id, task_id as "taskId", kind, request, state, result, created_at as "createdAt", settled_at as "settledAt"
      from taskfleet.waits where root_id = $1 and kind <> 'child' order by id`)} as waits,
    ${all(`select id, task_id as "taskId", type, attempts from taskfleet.deliveries where root_id = $1 order by position`)} as deliveries
  from ids`;

export async function readTraceRows(db: Queryable, { id, rootId }: TaskRef): Promise<TraceRows | undefined> {
  return (await db.query<TraceRows>(READ_TRACE, [rootId, id])).rows[0];
}
