import { z } from "zod";
import { Checkpoint, HistoryQuery, Profile, StoreItem } from "../../../sdk/client/memory.ts";
import { Identifier, pageOf, PageQuery } from "../../../sdk/client/requests.ts";
import { readHistory } from "../../../shared/checkpoints/index.ts";
import { userOf, type Caller } from "../../../shared/keys/index.ts";
import { deletePreference, deleteProfile, readPreferences } from "../../../shared/profiles/index.ts";
import { deleteItems, listItems } from "../../../shared/store-items/index.ts";
import { sentTo } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { replyJson } from "../http/json-pieces.ts";
import type { Services } from "../services.ts";
import { errors, json, type Api } from "./describe-route.ts";

const common = { tags: ["Memory"], middleware: allow("tasks") };
const profileRoute = { ...common, middleware: allow("tasks", "user"), path: "/api/profiles/{userId}" };
const params = z.object({ userId: Identifier });
// The store is shared by all of a tenant's agents and users, so no narrower scope may read it.
const storeRoute = { ...common, middleware: allow("admin"), path: "/api/store" };
const Namespace = z
  .string()
  .max(2_048)
  .regex(/^[^.:]+(\.[^.:]+)*$/, 'Expected labels with dots between them, such as "memories.ada"')
  .meta({ description: "Its labels, with dots between them." });

/** To a user, anybody else's profile is as empty as that of somebody unknown. */
function mayReach(caller: Caller, userId: string): boolean {
  return (userOf(caller) ?? userId) === userId;
}

export function addMemoryRoutes(api: Api, { db }: Services): void {
  api.openapi(
    {
      ...profileRoute,
      method: "get",
      summary: "Read a user's stored preferences",
      request: { params },
      responses: { 200: json(Profile, "The profile, which is empty for an unknown user"), ...errors },
    },
    async (c) => {
      const { userId } = c.req.valid("param");
      if (!mayReach(c.var.caller, userId)) return c.json({ userId, preferences: {} }, 200);
      return c.json({ userId, preferences: await readPreferences(db, c.var.caller.tenant, userId) }, 200);
    },
  );

  api.openapi(
    {
      ...profileRoute,
      method: "delete",
      summary: "Delete a user's preferences, or one of them",
      request: { params, query: z.strictObject({ key: Identifier.optional() }) },
      responses: { 200: json(Profile, "What is left of the profile"), ...errors },
    },
    async (c) => {
      const [{ tenant }, { userId }, { key }] = [c.var.caller, c.req.valid("param"), c.req.valid("query")];
      if (!mayReach(c.var.caller, userId)) return c.json({ userId, preferences: {} }, 200);
      await (key === undefined ? deleteProfile(db, tenant, userId) : deletePreference(db, tenant, userId, key));
      return c.json({ userId, preferences: await readPreferences(db, tenant, userId) }, 200);
    },
  );

  api.openapi(
    {
      ...storeRoute,
      method: "get",
      summary: "List what graphs have stored in a namespace and below it, oldest first",
      request: { query: z.strictObject({ ...PageQuery.shape, namespace: Namespace.optional() }) },
      responses: { 200: json(pageOf(StoreItem), "A page of items"), ...errors },
    },
    async (c) => {
      const { namespace, ...page } = c.req.valid("query");
      return replyJson(c, await listItems(db, c.var.caller.tenant, namespace?.split(".") ?? [], page), 200);
    },
  );

  api.openapi(
    {
      ...storeRoute,
      method: "delete",
      summary: "Delete one item, or all in a namespace and below it",
      request: { query: z.strictObject({ namespace: Namespace, key: z.string().optional() }) },
      responses: { 200: json(z.object({ count: z.int() }), "How many items were deleted"), ...errors },
    },
    async (c) => {
      const { namespace, key } = c.req.valid("query");
      return c.json({ count: await deleteItems(db, c.var.caller.tenant, namespace.split("."), key) }, 200);
    },
  );

  api.openapi(
    {
      ...common,
      method: "get",
      path: "/api/history/{thread_id}",
      summary: "List a context's checkpoints, newest first",
      description: "Graph agents store them. `fromCheckpoint` on a new task branches from one.",
      request: { params: z.object({ thread_id: Identifier }), query: HistoryQuery },
      responses: { 200: json(pageOf(Checkpoint), "A page of checkpoints"), ...errors },
    },
    async (c) => {
      const { tenant, agents } = c.var.caller;
      const filter = { tenant, inTree: sentTo(agents), contextId: c.req.valid("param").thread_id };
      return replyJson(c, await readHistory(db, filter, c.req.valid("query")), 200);
    },
  );
}
