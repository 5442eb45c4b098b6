import { validate as isUuid, v7 } from "uuid";
import type { Approval, ApprovalState } from "../../sdk/client/schemas.ts";
import { toJson } from "../db/json.ts";
import type { Queryable } from "../db/postgres.ts";
import { isAwaited } from "../tasks/load-trees.ts";
import { utc } from "../tasks/reads.ts";
import type { ApprovalRequest, TaskRef } from "../tasks/rows.ts";
import { sentTo } from "../tasks/sent-to.ts";
import { notifyStanding } from "../webhooks/notify.ts";

/** What a person decided, stored as the wait's result. */
export interface Verdict {
  arguments?: unknown;
  result?: unknown;
  comment?: string;
  decidedBy: string;
  onBehalfOf?: string;
}

/** An approval is a wait of the kind `approval`. */
export interface ApprovalRow {
  id: string;
  tenant: string;
  /** Null for a direct MCP call. */
  task: TaskRef | null;
  fingerprint: string;
  request: ApprovalRequest;
  state: ApprovalState;
  verdict: Verdict | null;
  createdAt: string;
  expiresAt: string | null;
  settledAt: string | null;
}

const SELECT_APPROVALS = `
  select w.id, w.tenant, w.fingerprint, w.request, w.state, w.result as verdict,
    to_json(w.created_at) as "createdAt", to_json(w.expires_at) as "expiresAt", to_json(w.settled_at) as "settledAt",
    (select json_build_object('id', id, 'tenant', tenant, 'contextId', context_id, 'rootId', root_id)
     from taskfleet.tasks where id = w.task_id) as task
  from taskfleet.waits w where w.kind = 'approval'`;

async function selectApprovals(db: Queryable, filter: string, values: unknown[]): Promise<ApprovalRow[]> {
  return (await db.query<ApprovalRow>(`${SELECT_APPROVALS} and ${filter}`, values)).rows;
}

export async function readApproval(db: Queryable, tenant: string, id: string): Promise<ApprovalRow | undefined> {
  return isUuid(id) ? (await selectApprovals(db, "w.id = $1 and w.tenant = $2", [id, tenant]))[0] : undefined;
}

/** The approval that is bound to one call. */
export async function readCallApproval(db: Queryable, scope: string, key: string): Promise<ApprovalRow | undefined> {
  return (await selectApprovals(db, "w.scope = $1 and w.key = $2", [scope, key]))[0];
}

export interface NewApproval {
  tenant: string;
  scope: string;
  key: string;
  fingerprint: string;
  request: ApprovalRequest;
  task: { taskId: string; rootId: string } | null;
  expiresInMs?: number | null;
}

/** Stores an approval that no pause brings with it, unless its key has one, and tells the standing webhooks. */
export async function storeApproval(db: Queryable, approval: NewApproval): Promise<void> {
  const { tenant, scope, key, fingerprint, request, task, expiresInMs } = approval;
  await db.query(
    `with asked as (
       insert into taskfleet.waits
         (id, tenant, scope, key, fingerprint, request, task_id, root_id, expires_at, kind, state, created_at)
       values ($1, $2, $3, $4, $5, $6, $7, $8, now() + $9 * interval '1 ms', 'approval', 'pending', now())
       on conflict (scope, key) do nothing returning id, tenant
     ) ${notifyStanding("table asked", "approval.requested")}`,
    [v7(), tenant, scope, key, fingerprint, toJson(request), task?.taskId, task?.rootId, expiresInMs],
  );
}

export interface ApprovalFilter {
  tenant: string;
  /** Only those of the trees that were sent to these agents. */
  agents?: string[] | null;
  /** A root's id finds its descendants' approvals too. */
  taskId?: string;
  state?: ApprovalState;
  /** The id of the last approval on the page before. */
  before?: string;
  limit: number;
}

/** Newest first. */
export function listApprovals(db: Queryable, filter: ApprovalFilter): Promise<ApprovalRow[]> {
  return selectApprovals(
    db,
    `w.tenant = $1 and ($3::text is null or w.state = $3) and ($4::uuid is null or w.id < $4)
     and ($2::uuid is null or (
       w.root_id = (select root_id from taskfleet.tasks where id = $2) and $2 in (w.root_id, w.task_id)))
     and ${sentTo("w.root_id", "$6")} order by w.id desc limit $5`,
    [filter.tenant, filter.taskId, filter.state, filter.before, filter.limit, filter.agents],
  );
}

export function listOverdueApprovals(db: Queryable, limit: number): Promise<ApprovalRow[]> {
  return selectApprovals(db, "w.state = 'pending' and w.expires_at <= now() order by w.expires_at limit $1", [limit]);
}

/** Those that hold up a task, and so not the questions that ended tasks have left. */
export function listPendingInContext(db: Queryable, tenant: string, contextId: string): Promise<ApprovalRow[]> {
  const tasks = "select id from taskfleet.tasks where tenant = $1 and context_id = $2";
  const filter = `w.state = 'pending' and w.root_id in (${tasks}) and ${isAwaited("w")} order by w.id`;
  return selectApprovals(db, filter, [tenant, contextId]);
}

export function publicApproval({ id, task, request, state, verdict, ...times }: ApprovalRow): Approval {
  return {
    id,
    taskId: task?.id ?? null,
    ...request,
    editedArguments: verdict?.arguments,
    state,
    comment: verdict?.comment ?? null,
    createdAt: utc(times.createdAt),
    expiresAt: times.expiresAt && utc(times.expiresAt),
    decidedAt: times.settledAt && utc(times.settledAt),
    decidedBy: verdict?.decidedBy ?? null,
    onBehalfOf: verdict?.onBehalfOf ?? null,
  };
}
