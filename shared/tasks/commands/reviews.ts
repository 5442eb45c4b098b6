import { z } from "zod";
import { fingerprint, type Queryable } from "../../db/index.ts";
import { callTerms, fixedFieldsChanged, type RuleTerms } from "../../tools/index.ts";
import { query } from "../model/tables.ts";
import { askedOf, type Verdict } from "../model/task.ts";
import type { StoredWait } from "../queries/runs.ts";

// A graph's review asks for its approvals before any call is made, and so under keys of its own. If the tool has an
// approval rule too, the person who has approved just this call is not asked again.

/** Opens the key of each approval that a review asks for. */
export const REVIEW_KEY = "interrupt/review/";

export type ApprovedReview = Extract<StoredWait, { kind: "approval" }> & { result: Verdict };

/** The reviews that have approved a call with this fingerprint, as asked or by an edit. The oldest is first. */
export function reviewsApproving(waits: Iterable<StoredWait>, print: string): ApprovedReview[] {
  return [...waits].filter(isApprovedReview).filter((review) => approves(review, print));
}

function isApprovedReview(wait: StoredWait): wait is ApprovedReview {
  return wait.kind === "approval" && wait.state === "approved" && wait.key.startsWith(REVIEW_KEY);
}

function approves({ request, result }: Pick<ApprovedReview, "request" | "result">, print: string): boolean {
  const { tool, inputSchema } = request;
  if (fingerprint([tool, result.arguments ?? request.arguments]) === print) return true;
  if (result.arguments === undefined || !inputSchema) return false;
  // With `per_call`, LangChain fills an edit with the schema's defaults before it makes the call.
  try {
    return (
      fingerprint([tool, z.fromJSONSchema(inputSchema, { registry: z.registry() }).parse(result.arguments)]) === print
    );
  } catch {
    return false;
  }
}

export interface ReviewedCall {
  scope: string;
  key: string;
  fingerprint: string;
  taskId: string;
  lease: number;
  /** The reviews that its worker takes to have approved it. */
  reviews: string[];
  /** How long the tool's own approval would have stayed open. */
  withinMs: number;
  /** As the tool's rule declares them. */
  terms: RuleTerms;
}

/**
 * Binds to the call a review that has approved it under the tool's own terms, and that no other call has used. With no such
 * review it gives undefined, unless the call comes of an edit that the tool's `editable` forbids. To ask about that call
 * again would let an approver make the edit in two steps.
 */
export async function spendReview(
  db: Queryable,
  call: ReviewedCall,
): Promise<"spent" | { changed: string[] } | undefined> {
  const { scope, key, taskId, lease, terms } = call;
  const candidates = await query(db)
    .selectFrom("waits")
    .select(["id", "request", "result", "usedBy", "createdAt", "settledAt"])
    .where("id", "in", call.reviews)
    .where((eb) => eb.and({ scope, kind: "approval", state: "approved" }))
    .where("key", "like", `${REVIEW_KEY}%`)
    .orderBy("id", "desc")
    .$narrowType<Pick<ApprovedReview, "request" | "result"> & { settledAt: string }>()
    .execute();
  const approving = candidates.filter((review) => approves(review, call.fingerprint));
  const changedBy = ({ request, result }: Pick<ApprovedReview, "request" | "result">, { editable }: RuleTerms) =>
    fixedFieldsChanged({ arguments: request.arguments, editable }, result.arguments);
  const fitting = approving
    .filter(({ request }) => terms.by === undefined || askedOf(request.by) === askedOf(terms.by))
    .filter((review) => changedBy(review, callTerms(terms)).length === 0)
    .filter(({ createdAt, settledAt }) => Date.parse(settledAt) - Date.parse(createdAt) <= call.withinMs);
  if (fitting.some(({ usedBy }) => usedBy === key)) return "spent";
  for (const { id } of fitting.filter(({ usedBy }) => usedBy === null)) {
    const spent = await query(db)
      .updateTable("waits")
      .set({ usedBy: key })
      .where("id", "=", id)
      .where((eb) => eb("usedBy", "is", null).or("usedBy", "=", key))
      .where((eb) =>
        eb.exists(
          eb.selectFrom("leases").select("number").where("leases.taskId", "=", taskId).where("number", "=", lease),
        ),
      )
      .returning("id")
      .executeTakeFirst();
    if (spent) return "spent";
  }
  const [changed] = approving.map((review) => changedBy(review, terms)).filter((names) => names.length > 0);
  return changed && { changed };
}
