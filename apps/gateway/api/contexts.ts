import { z } from "zod";
import { Identifier, pageOf, PageQuery } from "../../../sdk/client/requests.ts";
import { Turn } from "../../../sdk/client/schemas.ts";
import { badCursor } from "../../../shared/tasks/list-tasks.ts";
import { readTurns } from "../../../shared/tasks/reads.ts";
import { allow } from "../access/allow.ts";
import type { Services } from "../services.ts";
import { errors, json, type Api } from "./describe-route.ts";

export function addContextRoutes(api: Api, { db }: Services): void {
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
      const { limit, cursor = "" } = c.req.valid("query");
      if (!/^\d{0,9}$/.test(cursor)) throw badCursor();
      const after = Number(cursor);
      const context = { tenant: c.var.caller.tenant, contextId: c.req.valid("param").id };
      const turns = await readTurns(db, context, after, after + limit + 1);
      const nextCursor = turns.length > limit ? String(after + limit) : null;
      return c.json({ items: turns.slice(0, limit), nextCursor }, 200);
    },
  );
}
