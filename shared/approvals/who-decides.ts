import { roleOf, type ApprovalBy } from "../../sdk/client/schemas.ts";
import { Refusal } from "../errors.ts";
import { LOCAL_CALLER, type Caller } from "../keys/index.ts";
import { askedOf, type ApprovalRow } from "../tasks/index.ts";

/**
 * Each `by` whose approvals a caller may decide, where undefined stands for those that have none. Null means all. A key
 * needs the scope `approve` for any, and a person needs no scope for those of their roles.
 */
export function decidableBy(caller: Caller): (ApprovalBy | undefined)[] | null {
  if (caller === LOCAL_CALLER) return null;
  if (!caller.rights.includes("approve")) return caller.person ? rolesOf(caller) : [];
  return [undefined, "caller", ...rolesOf(caller)];
}

export function rolesOf({ roles }: Caller): ApprovalBy[] {
  return roles.map((role) => ({ role }));
}

/** The one answer to who may decide an approval that they can reach. Every way of deciding comes here. */
export function mayDecide(caller: Caller, { request }: Pick<ApprovalRow, "request">): boolean {
  return decidableBy(caller)?.some((by) => askedOf(by) === askedOf(request.by)) ?? true;
}

export function checkMayDecide(caller: Caller, approval: Pick<ApprovalRow, "request">): void {
  if (mayDecide(caller, approval)) return;
  const role = roleOf(approval.request.by);
  const needs = [
    role !== undefined && `the role ${JSON.stringify(role)}`,
    (role === undefined || !caller.person) && !caller.rights.includes("approve") && "the scope approve",
  ];
  throw new Refusal("forbidden", `Deciding this approval needs ${needs.filter(Boolean).join(" and ")}`);
}
