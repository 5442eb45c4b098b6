import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import { Identifier } from "../../../sdk/client/requests.ts";
import { ErrorReply } from "../../../sdk/client/schemas.ts";
import type { Env } from "../http/request.ts";

export type Api = OpenAPIHono<Env>;

interface Json<Schema> {
  description: string;
  required?: true;
  content: { "application/json": { schema: Schema } };
}

export function json<Schema extends z.ZodType>(schema: Schema, description: string): Json<Schema> {
  return { description, content: { "application/json": { schema } } };
}

export function body<Schema extends z.ZodType>(schema: Schema): Json<Schema> {
  return { ...json(schema, ""), required: true };
}

export const errors = { default: json(ErrorReply, "The request was refused, or the database is away (503)") };

/** Any text, so that a malformed id is as missing as an unknown one. */
export const idParam = z.object({ id: z.string() });

export const IdempotencyHeader = z.object({
  "idempotency-key": Identifier.optional().meta({ description: "The same key and request take effect only once." }),
});
