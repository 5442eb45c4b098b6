import { sql, type Expression, type RawBuilder } from "kysely";
import { validate as isUuid } from "uuid";
import type { Page } from "../../../sdk/client/requests.ts";
import { ApprovalState, type ApprovalBy } from "../../../sdk/client/schemas.ts";
import { badCursor, NOW, type Queryable } from "../../db/index.ts";
import { readPage } from "../../large-values/index.ts";
import { effectAt, OPEN_CALLS, type Effect } from "../../ledger/index.ts";
import type { RuleTerms } from "../../tools/index.ts";
import { isAwaited, query, refAt } from "../model/tables.ts";
import { askedOf, type ApprovalRequest, type TaskRef, type Verdict } from "../model/task.ts";
import { ownedBy, rootIdOf, rootsOf, sentTo } from "./tasks.ts";

/** An approval is a wait of the kind `approval`. */
export interface ApprovalRow {
  id: string;
  tenant: string;
  /** Null for a direct MCP call. */
  task: TaskRef | null;
  scope: string;
  key: string | null;
  fingerprint: string;
  request: ApprovalRequest;
  state: ApprovalState;
  verdict: Verdict | null;
  createdAt: string;
  expiresAt: string | null;
  settledAt: string | null;
}

function asApprovals(db: Queryable) {
  return query(db)
    .selectFrom("waits as w")
    .select(["id", "tenant", "scope", "key", "fingerprint", "request", "state", "result as verdict"])
    .select(["createdAt", "expiresAt", "settledAt", sql.raw<TaskRef | null>(refAt("w.task_id")).as("task")])
    .$narrowType<Pick<ApprovalRow, "request" | "state" | "verdict">>();
}

const approvals = (db: Queryable) => asApprovals(db).where("kind", "=", "approval");

export async function readApproval(db: Queryable, tenant: string, id: string): Promise<ApprovalRow | undefined> {
  return isUuid(id)
    ? approvals(db)
        .where((eb) => eb.and({ id, tenant }))
        .executeTakeFirst()
    : undefined;
}

/** The approval that is bound to one call. */
export function readCallApproval(db: Queryable, scope: string, key: string): Promise<ApprovalRow | undefined> {
  return approvals(db)
    .where((eb) => eb.and({ scope, key }))
    .executeTakeFirst();
}

export interface ApprovalFilter {
  tenant: string;
  /** Only those of the trees that were sent to these agents. */
  agents?: string[] | null;
  /** A root's id finds its descendants' approvals too. */
  taskId?: string;
  state?: ApprovalState;
  /** Only those whose `by` is one of these. */
  by?: (ApprovalBy | undefined)[] | null;
  /** Whether to list the confirmations that are pending. Default: true. */
  confirmations?: boolean;
  /**
   * Apart from those of the roles in `by`, only the confirmations of this user's conversations with these agents. With
   * `everyKind`, all the approvals of those conversations.
   */
  user?: { id: string; agents: string[] | null; everyKind: boolean } | undefined;
}

/** Newest first. */
export async function listApprovals(
  db: Queryable,
  { tenant, agents, taskId, state, by, confirmations = true, user }: ApprovalFilter,
  { limit, cursor }: { limit: number; cursor?: string | undefined },
): Promise<Page<ApprovalRow>> {
  if (cursor && !isUuid(cursor)) throw badCursor();
  let found = approvals(db).where((eb) => eb.and({ tenant, state }));
  if (agents) found = found.where((eb) => sentTo(agents)(eb.ref("w.rootId")));
  const isFor = (whom: (ApprovalBy | undefined)[]) =>
    sql<boolean>`asked_of = any(${whom.flatMap((each) => askedOf(each) ?? [])}::text[])`;
  if (user) {
    const isOwn = [ownedBy(tenant, user.id), sentTo(user.agents)].map((filter) => filter(sql.ref("w.rootId")));
    if (!user.everyKind) isOwn.push(isFor(["caller"]));
    const roles = by?.filter((each) => typeof each === "object") ?? [];
    // With no role to list, the search can begin at the user's own tasks.
    found = found.where((eb) => (roles.length === 0 ? eb.and(isOwn) : eb.or([isFor(roles), eb.and(isOwn)])));
  } else if (by) {
    found = found.where((eb) => (by.includes(undefined) ? eb.or([eb("askedOf", "is", null), isFor(by)]) : isFor(by)));
  }
  const isOther = sql<boolean>`asked_of is distinct from 'caller'`;
  if (!confirmations) found = found.where((eb) => eb.or([isOther, eb("state", "<>", "pending")]));
  if (cursor) found = found.where("id", "<", cursor);
  if (taskId) {
    found = found
      .where("rootId", "=", rootIdOf(db, taskId))
      .where((eb) => eb("rootId", "=", taskId).or("taskId", "=", taskId));
  }
  return readPage(db, found.orderBy("id", "desc"), { limit, cursorOf: ({ id }) => id });
}

export function listOverdueApprovals(db: Queryable, limit: number): Promise<ApprovalRow[]> {
  return approvals(db)
    .where("state", "=", "pending")
    .where("expiresAt", "<=", NOW)
    .orderBy("expiresAt")
    .limit(limit)
    .execute();
}

/**
 * It names neither the kind nor the state, so that only the index of reminders fits. After a burst Postgres's statistics
 * are stale, and it would read every pending approval through another.
 */
export function listDueReminders(db: Queryable, limit: number): Promise<ApprovalRow[]> {
  return asApprovals(db)
    .where(sql<boolean>`settled_at is null and remind_at <= now()`)
    .orderBy("remindAt")
    .limit(limit)
    .execute();
}

/** Those that hold up a task, and so not the ones that ended tasks have left open. */
export function listPendingInContext(db: Queryable, tenant: string, contextId: string): Promise<ApprovalRow[]> {
  return approvals(db)
    .where("state", "=", "pending")
    .where("rootId", "in", rootsOf(db, { tenant, contextId }).select("id"))
    .where(sql.raw<boolean>(isAwaited("w")))
    .orderBy("id")
    .execute();
}

// When an attempt at an external call leaves no outcome, a person is asked whether it took effect. That approval is of
// the kind `outcome`, and its key is made from the call's.

const OUTCOME_INFIX = "#outcome-";

export function outcomeKey(callKey: string, attempt: number): string {
  return `${callKey}${OUTCOME_INFIX}${attempt}`;
}

const approvalAbout = (effect: string): string => `
  select from taskfleet.waits q
  where q.scope = ${effect}.scope and q.key = ${effect}.key || '${OUTCOME_INFIX}' || ${effect}.attempt`;

/** SQL: a condition on a ledger row. It has no outcome, and a person has yet to be asked or to decide. */
export const isUndecided = (effect: string): string => `(
  ${effect}.outcome is null and ${effect}.arguments is not null
  and not exists (${approvalAbout(effect)} and q.state <> 'pending'))`;

/** SQL: whether a task tree has such a call. */
export const hasOpenOutcome = (rootId: Expression<string>): RawBuilder<boolean> =>
  sql`exists (select from ${sql.raw(OPEN_CALLS)} e where root_id = ${rootId} and ${sql.raw(isUndecided("e"))} offset 0)`;

export interface AbandonedCall extends Pick<ApprovalRow, "tenant" | "task" | "scope" | "fingerprint"> {
  key: string;
  attempt: number;
  tool: string;
  arguments: unknown;
  cause: string | null;
  isAdopted: boolean;
  terms: RuleTerms | null;
}

/** The calls with no outcome that nobody is making or has been asked about, and that no open task will come back to. */
export async function findAbandonedCalls(db: Queryable, limit: number): Promise<AbandonedCall[]> {
  const { rows } = await db.query<AbandonedCall>(
    `select tenant, scope, key, fingerprint, attempt, tool, arguments, cause, terms, ${refAt("e.task_id")} as task,
       try_id is not null as "isAdopted"
     from ${OPEN_CALLS} e
     where (running_until is null or running_until <= now())
       and not ${isAwaited("e")} and not exists (${approvalAbout("e")} offset 0)
     order by created_at limit $1`,
    [limit],
  );
  return rows;
}

/** The open approvals about an outcome whose call has since returned, or has been repeated. Each has that call's row. */
export function findAnsweredOutcomes(db: Queryable, limit: number): Promise<(ApprovalRow & { effect: Effect })[]> {
  const callKey = `regexp_replace(w.key, '${OUTCOME_INFIX}[0-9]+$', '')`;
  const effect = sql.raw<Effect>(effectAt("w.scope", callKey));
  return approvals(db)
    .select(effect.as("effect"))
    .where("state", "=", "pending")
    .where("key", "like", `%${OUTCOME_INFIX}%`)
    .where(sql`request->>'kind'`, "=", "outcome")
    .where(
      sql<boolean>`(${effect}->>'outcome' is not null
      or w.key <> ${sql.raw(callKey)} || ${OUTCOME_INFIX} || (${effect}->>'attempt'))`,
    )
    .limit(limit)
    .execute();
}
