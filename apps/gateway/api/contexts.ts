import { z } from "zod";
import { Identifier, pageOf, PageQuery } from "../../../sdk/client/requests.ts";
import { Turn } from "../../../sdk/client/schemas.ts";
import { Refusal } from "../../../shared/errors.ts";
import { mayUseAgent } from "../../../shared/keys/index.ts";
import { eraseContext, listTurns } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { forbidden } from "../errors.ts";
import { replyJson } from "../http/json-pieces.ts";
import type { Services } from "../services.ts";
import { visibleItems } from "../tasks/find.ts";
import { errors, json, type Api } from "./describe-route.ts";

export function addContextRoutes(api: Api, services: Services): void {
  const { db } = services;

  api.openapi(
    {
      method: "get",
      path: "/api/contexts/{id}/messages",
      tags: ["Contexts"],
      summary: "Read a conversation's transcript, oldest first",
      middleware: allow("tasks", "browser"),
      request: { params: z.object({ id: Identifier }), query: PageQuery },
      responses: { 200: json(pageOf(Turn), "A page of turns; none for a context that has not begun"), ...errors },
    },
    async (c) => {
      const { tenant, conversation } = c.var.caller;
      const contextId = c.req.valid("param").id;
      if (conversation && conversation.contextId !== contextId)
        throw forbidden("This token is for another conversation");
      const { items: turns, nextCursor } = await listTurns(db, { tenant, contextId }, c.req.valid("query"));
      const items = await visibleItems(services, c.var.caller, turns, ({ taskId }) => taskId);
      return replyJson(c, { items, nextCursor }, 200);
    },
  );

  api.openapi(
    {
      method: "delete",
      path: "/api/contexts/{id}",
      tags: ["Contexts"],
      summary: "Cancel a conversation's tasks, and erase all that is stored of it",
      middleware: allow("tasks"),
      request: { params: z.object({ id: Identifier }) },
      responses: { 204: { description: "It is erased" }, ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const contextId = c.req.valid("param").id;
      const found = await eraseContext(services, { tenant: caller.tenant, contextId }, (roots) => {
        if (roots.every(({ entryAgent }) => mayUseAgent(caller, entryAgent))) return;
        throw forbidden("The conversation has tasks of agents that this key is not for");
      });
      if (!found) throw new Refusal("not_found", `There is no context ${contextId}`);
      return c.body(null, 204);
    },
  );
}
