import { ApprovalQuery, pageOf } from "../../../sdk/client/requests.ts";
import { Approval, Decision, roleOf } from "../../../sdk/client/schemas.ts";
import { decidableBy, decideApproval, mayConfirm, mayDecide, publicApproval } from "../../../shared/approvals/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import { isConfined, userOf, type Caller } from "../../../shared/keys/index.ts";
import { listApprovals, readApproval, type ApprovalRow } from "../../../shared/tasks/index.ts";
import { isConfirmation } from "../../../shared/tools/index.ts";
import { allow } from "../access/allow.ts";
import { forbidden } from "../errors.ts";
import { jsonBody } from "../http/body.ts";
import type { Services } from "../services.ts";
import { findApproval } from "../tasks/find.ts";
import { body, errors, idParam, json, type Api } from "./describe-route.ts";

const tags = ["Approvals"];

export function addApprovalRoutes(api: Api, services: Services): void {
  api.openapi(
    {
      method: "get",
      path: "/api/approvals",
      tags,
      summary: "List approvals, newest first",
      middleware: allow("tasks", "approve", "person"),
      request: { query: ApprovalQuery },
      responses: { 200: json(pageOf(Approval), "A page of approvals"), ...errors },
    },
    async (c) => {
      const { limit, cursor, mayDecide: onlyTheirs, ...query } = c.req.valid("query");
      const { caller } = c.var;
      if (onlyTheirs && (query.state ??= "pending") !== "pending") return c.json({ items: [], nextCursor: null }, 200);
      // A role's approvals reach its holders from every agent, and not only from those for users.
      const [tenant, agents] = [caller.tenant, caller.person ? null : caller.agents];
      const by = onlyTheirs || !seesEveryApproval(caller) ? decidableBy(caller) : null;
      const filter = { ...query, ...confirmationsFor(caller, c.req.valid("query")), tenant, agents, by };
      const page = await listApprovals(services.db, filter, { limit, cursor });
      return c.json({ ...page, items: page.items.map((approval) => shownTo(caller, approval)) }, 200);
    },
  );

  api.openapi(
    {
      method: "get",
      path: "/api/approvals/{id}",
      tags,
      summary: "Get an approval",
      middleware: allow("tasks", "approve", "person", "browser"),
      request: { params: idParam },
      responses: { 200: json(Approval, "The approval"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const { id } = c.req.valid("param");
      const ofRole = await findOfRole(services, caller, id);
      const approval = ofRole && mayDecide(caller, ofRole) ? ofRole : await findOther(services, caller, id);
      return c.json(shownTo(caller, approval), 200);
    },
  );

  api.openapi(
    {
      method: "post",
      path: "/api/approvals/{id}",
      tags,
      summary: "Approve, edit, reject or resolve a call",
      middleware: [allow("tasks", "approve", "person", "browser"), jsonBody],
      // Strict, so that an edit under a misspelt name cannot approve the original arguments.
      request: { params: idParam, body: body(Decision.strict().meta({ example: { decision: "approve" } })) },
      responses: { 200: json(Approval, "The decided approval"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const { id } = c.req.valid("param");
      // A person who lacks its role is told which that is, and nothing else of it.
      const approval = (await findOfRole(services, caller, id)) ?? (await findOther(services, caller, id));
      return c.json(shownTo(caller, await decideApproval(services, approval, c.req.valid("json"), caller)), 200);
    },
  );
}

function shownTo(caller: Caller, approval: ApprovalRow): Approval {
  return { ...publicApproval(approval), mayDecide: approval.state === "pending" && mayDecide(caller, approval) };
}

/** A key's plain list is the approvers' inbox. A person or a script that works through that must not confirm for others. */
function confirmationsFor(caller: Caller, { taskId, confirmations, mayDecide: onlyTheirs }: ApprovalQuery) {
  const id = userOf(caller);
  const isWanted = confirmations ?? (taskId !== undefined || id !== undefined);
  return {
    confirmations: isWanted && mayConfirm(caller),
    user: id === undefined ? undefined : { id, agents: caller.agents, everyKind: !onlyTheirs },
  };
}

function seesEveryApproval({ rights }: Caller): boolean {
  return rights.includes("tasks") || rights.includes("approve");
}

/** A person reaches a role's approvals anywhere in their tenant, although not the tasks that asked for them. */
async function findOfRole({ db }: Services, caller: Caller, id: string): Promise<ApprovalRow | undefined> {
  const approval = caller.person ? await readApproval(db, caller.tenant, id) : undefined;
  return roleOf(approval?.request.by) === undefined ? undefined : approval;
}

async function findOther(services: Services, caller: Caller, id: string): Promise<ApprovalRow> {
  if (seesEveryApproval(caller)) return findApproval(services, caller, id);
  const own = isConfined(caller) ? await findApproval(services, caller, id) : undefined;
  if (own && (userOf(caller) !== undefined || isConfirmation(own.request))) return own;
  if (caller.conversation) throw forbidden("A browser token reaches only confirmations, and this is for an approver");
  throw new Refusal("not_found", `There is no approval ${id}`);
}
