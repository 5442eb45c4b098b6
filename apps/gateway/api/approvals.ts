import { ApprovalQuery, pageOf } from "../../../sdk/client/requests.ts";
import { Approval, Decision } from "../../../sdk/client/schemas.ts";
import { decideApproval, publicApproval } from "../../../shared/approvals/index.ts";
import { listApprovals } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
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
      middleware: allow("tasks", "approve"),
      request: { query: ApprovalQuery },
      responses: { 200: json(pageOf(Approval), "A page of approvals"), ...errors },
    },
    async (c) => {
      const { limit, cursor, ...query } = c.req.valid("query");
      const { tenant, agents } = c.var.caller;
      const { items, nextCursor } = await listApprovals(services.db, { ...query, tenant, agents }, { limit, cursor });
      return c.json({ items: items.map(publicApproval), nextCursor }, 200);
    },
  );

  api.openapi(
    {
      method: "get",
      path: "/api/approvals/{id}",
      tags,
      summary: "Get an approval",
      middleware: allow("tasks", "approve"),
      request: { params: idParam },
      responses: { 200: json(Approval, "The approval"), ...errors },
    },
    async (c) => c.json(publicApproval(await findApproval(services, c.var.caller, c.req.valid("param").id)), 200),
  );

  api.openapi(
    {
      method: "post",
      path: "/api/approvals/{id}",
      tags,
      summary: "Approve, edit, reject or resolve a call",
      middleware: [allow("approve"), jsonBody],
      // Strict, so that an edit under a misspelt name cannot approve the original arguments.
      request: { params: idParam, body: body(Decision.strict().meta({ example: { decision: "approve" } })) },
      responses: { 200: json(Approval, "The decided approval"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const approval = await findApproval(services, caller, c.req.valid("param").id);
      return c.json(publicApproval(await decideApproval(services, approval, c.req.valid("json"), caller.name)), 200);
    },
  );
}
