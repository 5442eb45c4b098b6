import { z } from "zod";
import { fingerprint, type Queryable } from "../../db/index.ts";
import { query } from "../model/tables.ts";
import type { Verdict } from "../model/task.ts";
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
}

/** Binds to the call a review that has approved it, and that no other call has used. False if there is none. */
export async function spendReview(db: Queryable, call: ReviewedCall): Promise<boolean> {
  const { scope, key, taskId, lease } = call;
  const candidates = await query(db)
    .selectFrom("waits")
    .select(["id", "request", "result", "usedBy", "createdAt", "settledAt"])
    .where("id", "in", call.reviews)
    .where((eb) => eb.and({ scope, kind: "approval", state: "approved" }))
    .where("key", "like", `${REVIEW_KEY}%`)
    .orderBy("id", "desc")
    .$narrowType<Pick<ApprovedReview, "request" | "result"> & { settledAt: string }>()
    .execute();
  const fitting = candidates
    .filter((review) => approves(review, call.fingerprint))
    .filter(({ createdAt, settledAt }) => Date.parse(settledAt) - Date.parse(createdAt) <= call.withinMs);
  if (fitting.some(({ usedBy }) => usedBy === key)) return true;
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
    if (spent) return true;
  }
  return false;
}
