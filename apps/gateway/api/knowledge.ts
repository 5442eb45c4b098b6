import { z } from "zod";
import { AddedDocument, KnowledgeDocument, NewDocument, Source } from "../../../sdk/client/knowledge.ts";
import { pageOf, PageQuery } from "../../../sdk/client/requests.ts";
import { queryOn } from "../../../shared/db/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import { listDocuments, openKnowledge, removeDocument, type Library } from "../../../shared/knowledge/index.ts";
import { allow } from "../access/allow.ts";
import { jsonBody } from "../http/body.ts";
import type { Services } from "../services.ts";
import { body, errors, json, type Api } from "./describe-route.ts";

const route = { path: "/api/knowledge", tags: ["Knowledge"] };

export function addKnowledgeRoutes(api: Api, { db, settings }: Services): void {
  const libraryOf = ({ tenant }: Caller): Library => ({ db: { query: queryOn(db) }, tenant });

  api.openapi(
    {
      ...route,
      method: "post",
      summary: "Add a document, or replace the one with its source",
      middleware: [allow("admin"), jsonBody],
      request: { body: body(NewDocument) },
      responses: { 200: json(AddedDocument, "The document, which can be searched at once"), ...errors },
    },
    async (c) =>
      c.json(await openKnowledge(libraryOf(c.var.caller), settings.embeddings).add(c.req.valid("json")), 200),
  );

  api.openapi(
    {
      ...route,
      method: "get",
      summary: "List documents, in order of source",
      middleware: allow("tasks"),
      request: { query: PageQuery.extend({ cursor: Source.or(z.literal("")).optional() }) },
      responses: { 200: json(pageOf(KnowledgeDocument), "A page of documents"), ...errors },
    },
    async (c) => {
      const { limit, cursor = "" } = c.req.valid("query");
      const found = await listDocuments(libraryOf(c.var.caller), cursor, limit + 1);
      const items = found.slice(0, limit);
      return c.json({ items, nextCursor: (found.length > limit && items.at(-1)?.source) || null }, 200);
    },
  );

  api.openapi(
    {
      ...route,
      method: "delete",
      summary: "Remove a document",
      middleware: allow("admin"),
      request: { query: z.object({ source: Source }) },
      responses: { 200: json(KnowledgeDocument, "The document that was removed"), ...errors },
    },
    async (c) => {
      const { source } = c.req.valid("query");
      const removed = await removeDocument(libraryOf(c.var.caller), source);
      if (!removed) throw new Refusal("not_found", `There is no document ${JSON.stringify(source)}`);
      return c.json(removed, 200);
    },
  );
}
