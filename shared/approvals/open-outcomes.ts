import type { Backend } from "../backend.ts";
import type { Queryable } from "../db/postgres.ts";
import { isAwaited } from "../tasks/load-trees.ts";
import type { ApprovalRequest } from "../tasks/rows.ts";
import type { CallOutcome } from "../tools/call-protocol.ts";
import { readApproval, storeApproval, type NewApproval } from "./approvals.ts";
import { settleApproval } from "./decide.ts";

// An external call that may have taken effect stays a question for a person, whatever becomes of its task.

const AT_ONCE = 200;
const INFIX = "#outcome-";

export function questionKey(callKey: string, attempt: number): string {
  return `${callKey}${INFIX}${attempt}`;
}

export function questionOf(tool: string, given: unknown, cause: string | null): ApprovalRequest {
  const why = cause ?? "The tool service died, or lost its database, during the call";
  return { kind: "outcome", tool, arguments: given, summary: `${tool} may have taken effect: ${why}` };
}

/** Moves an open question from the task that left it to a later one that makes the same call, such as its retry. */
export async function inheritQuestion(
  db: Queryable,
  scope: string,
  key: string,
  heir: { taskId: string; rootId: string },
): Promise<void> {
  await db.query(
    `update taskfleet.waits w set task_id = $3, root_id = $4, inherited = true
     where scope = $1 and key = $2 and state = 'pending' and task_id <> $3 and not ${isAwaited("w")}`,
    [scope, key, heir.taskId, heir.rootId],
  );
}

/** A condition on a ledger row: it has no outcome, and a person has yet to be asked or to decide. */
export const isUndecided = (effect: string): string => `(
  ${effect}.outcome is null and ${effect}.arguments is not null
  and not exists (${questionAbout(effect)} and q.state <> 'pending'))`;

function questionAbout(effect: string): string {
  return `select from taskfleet.waits q
    where q.scope = ${effect}.scope and q.key = ${effect}.key || '${INFIX}' || ${effect}.attempt`;
}

/** One pass of maintenance, which makes the open questions agree with the ledger. */
export async function reviewOpenOutcomes(stores: Pick<Backend, "db" | "store">): Promise<void> {
  await askAboutAbandoned(stores.db);
  await closeAnswered(stores);
}

interface Abandoned extends Omit<NewApproval, "request"> {
  attempt: number;
  tool: string;
  arguments: unknown;
  cause: string | null;
}

/** A task that is open asks for itself, when it next makes the call. These calls have no such task. */
async function askAboutAbandoned(db: Queryable): Promise<void> {
  const { rows } = await db.query<Abandoned>(
    `select tenant, scope, key, fingerprint, attempt, tool, arguments, cause,
       (select json_build_object('taskId', id, 'rootId', root_id) from taskfleet.tasks where id = e.task_id) as task
     from taskfleet.effects e
     where outcome is null and arguments is not null and (running_until is null or running_until <= now())
       and not ${isAwaited("e")} and not exists (${questionAbout("e")} offset 0)
     order by created_at limit ${AT_ONCE}`,
  );
  for (const call of rows) {
    const request = questionOf(call.tool, call.arguments, call.cause);
    await storeApproval(db, { ...call, key: questionKey(call.key, call.attempt), request });
  }
}

/** The call returned after all, or it is idempotent and a later task or request has repeated it. */
async function closeAnswered(stores: Pick<Backend, "db" | "store">): Promise<void> {
  const { rows } = await stores.db.query<{ id: string; tenant: string; outcome: CallOutcome | null }>(
    `select w.id, w.tenant, e.outcome from taskfleet.waits w, lateral (
       select * from taskfleet.effects
       where scope = w.scope and key = regexp_replace(w.key, '${INFIX}[0-9]+$', '') offset 0) e
     where w.state = 'pending' and w.kind = 'approval' and w.key like '%${INFIX}%' and w.request->>'kind' = 'outcome'
       and (e.outcome is not null or w.key <> e.key || '${INFIX}' || e.attempt)
     limit ${AT_ONCE}`,
  );
  for (const { id, tenant, outcome } of rows) {
    const question = await readApproval(stores.db, tenant, id);
    if (!question) continue;
    const returned = outcome?.status === "ok" || (outcome?.recorded && outcome.done);
    const result = outcome?.status === "ok" ? outcome.output : undefined;
    const comment = returned ? "The call returned" : "The call was repeated under its key";
    await settleApproval(stores, question, returned ? "resolved" : "canceled", {
      result,
      comment,
      decidedBy: "taskfleet",
    });
  }
}
