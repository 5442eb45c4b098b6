import { roleOf, type ApprovalBy } from "../../sdk/client/schemas.ts";
import { Refusal } from "../errors.ts";
import { LOCAL_CALLER, type Caller, type Right } from "../keys/index.ts";
import { askedOf, type ApprovalRow } from "../tasks/index.ts";
import { isConfirmation } from "../tools/index.ts";

const MAY_ANSWER: Right[] = ["tasks", "browser", "user"];

/**
 * Each `by` whose approvals a caller may decide, where undefined stands for those that have none. Null means all. A key
 * needs the scope `approve` for any, and a person needs no scope for those of their roles. A confirmation is for whoever may
 * answer a task's questions.
 */
export function decidableBy(caller: Caller): (ApprovalBy | undefined)[] | null {
  if (caller === LOCAL_CALLER) return null;
  const own: ApprovalBy[] = mayConfirm(caller) ? ["caller"] : [];
  if (!caller.rights.includes("approve")) return caller.person ? [...own, ...rolesOf(caller)] : own;
  return [undefined, ...own, ...rolesOf(caller)];
}

export function mayConfirm({ rights }: Caller): boolean {
  return rights.some((right) => MAY_ANSWER.includes(right));
}

function rolesOf({ roles }: Caller): ApprovalBy[] {
  return roles.map((role) => ({ role }));
}

/** The one answer to who may decide an approval that they can reach. Every way of deciding comes here. */
export function mayDecide(caller: Caller, { request }: Pick<ApprovalRow, "request">): boolean {
  return decidableBy(caller)?.some((by) => askedOf(by) === askedOf(request.by)) ?? true;
}

export function checkMayDecide(caller: Caller, approval: Pick<ApprovalRow, "request">): void {
  if (mayDecide(caller, approval)) return;
  if (isConfirmation(approval.request)) {
    throw new Refusal(
      "forbidden",
      "This is a confirmation, which is for the task's caller. Deciding it needs the scope tasks",
    );
  }
  const role = roleOf(approval.request.by);
  const needs = [
    role !== undefined && `the role ${JSON.stringify(role)}`,
    (role === undefined || !caller.person) && !caller.rights.includes("approve") && "the scope approve",
  ];
  throw new Refusal("forbidden", `Deciding this approval needs ${needs.filter(Boolean).join(" and ")}`);
}
