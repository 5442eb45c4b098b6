import { z } from "zod";
import { ContextQuery, ContextSummary } from "../../../sdk/client/memory.ts";
import { Identifier, pageOf, PageQuery } from "../../../sdk/client/requests.ts";
import { Turn } from "../../../sdk/client/schemas.ts";
import { Refusal } from "../../../shared/errors.ts";
import { mayUseAgent, userOf } from "../../../shared/keys/index.ts";
import { eraseContext, listContexts, noSuchContext } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { forbidden } from "../errors.ts";
import { replyJson } from "../http/json-pieces.ts";
import type { Services } from "../services.ts";
import { findTurns, sightOf } from "../tasks/find.ts";
import { errors, json, type Api } from "./describe-route.ts";

export function addContextRoutes(api: Api, services: Services): void {
  api.openapi(
    {
      method: "get",
      path: "/api/contexts",
      tags: ["Contexts"],
      summary: "List the caller's conversations, the latest first",
      description:
        "A person gets those that they began. A key gets all of its tenant's that no signed-in person began.",
      middleware: allow("tasks", "user"),
      request: { query: ContextQuery },
      responses: { 200: json(pageOf(ContextSummary), "A page of conversations"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const { agent, userId, ...paging } = c.req.valid("query");
      const agents = agent === undefined ? caller.agents : [agent].filter((name) => mayUseAgent(caller, name));
      const filter = { ...sightOf(caller), agents, person: userId ?? caller.person?.id ?? null };
      return c.json(await listContexts(services.db, filter, paging), 200);
    },
  );

  api.openapi(
    {
      method: "get",
      path: "/api/contexts/{id}/messages",
      tags: ["Contexts"],
      summary: "Read a conversation's transcript, oldest first",
      middleware: allow("tasks", "browser", "user"),
      request: { params: z.object({ id: Identifier }), query: PageQuery },
      responses: { 200: json(pageOf(Turn), "A page of turns; none for a context that has not begun"), ...errors },
    },
    async (c) => {
      const { conversation } = c.var.caller;
      const contextId = c.req.valid("param").id;
      if (conversation && conversation.contextId !== contextId)
        throw forbidden("This token is for another conversation");
      return replyJson(c, await findTurns(services, c.var.caller, contextId, c.req.valid("query")), 200);
    },
  );

  api.openapi(
    {
      method: "delete",
      path: "/api/contexts/{id}",
      tags: ["Contexts"],
      summary: "Cancel a conversation's tasks, and erase all that is stored of it",
      middleware: allow("tasks", "user"),
      request: { params: z.object({ id: Identifier }) },
      responses: { 204: { description: "It is erased" }, ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const contextId = c.req.valid("param").id;
      const user = userOf(caller);
      const found = await eraseContext(services, { tenant: caller.tenant, contextId }, (roots) => {
        if (user !== undefined && !roots.some(({ owner }) => owner === user)) throw noSuchContext(contextId);
        // Whether such a call took effect is for an approver to say, who would never hear of it.
        if (user !== undefined && roots.some(({ hasOpenOutcome }) => hasOpenOutcome)) {
          const why = "A call in this conversation may have taken effect, and its outcome is still open";
          throw new Refusal("context_busy", `${why}: ask again once it has returned, or an approver has decided it`);
        }
        // A user's words stay theirs to erase, though the agent is no longer for users.
        if (user !== undefined || roots.every(({ entryAgent }) => mayUseAgent(caller, entryAgent))) return;
        throw forbidden("The conversation has tasks of agents that this key is not for");
      });
      if (!found) throw noSuchContext(contextId);
      return c.body(null, 204);
    },
  );
}
