import type { Context, MiddlewareHandler } from "hono";
import type { z } from "zod";
import { InexactNumberError, parseExactJson } from "../../../sdk/client/exact-json.ts";
import { describeIssues, messageOf, Refusal } from "../../../shared/errors.ts";
import { isTooDeep, limitBody, TOO_DEEP } from "../../../shared/http/index.ts";
import { HttpError } from "../errors.ts";
import type { Env } from "./request.ts";

export const MAX_BODY_BYTES = 4 * 1024 * 1024;
const checkSize = limitBody(MAX_BODY_BYTES, refuseSize);

/** Reads a body as JSON whatever its Content-Type, since `curl -d` calls everything a form. */
export async function readJson(c: Context<Env, string>): Promise<unknown> {
  await checkSize(c, async () => {});
  const body = await c.req
    .text()
    .then(parseExactJson)
    .catch((error: unknown) => {
      if (error instanceof InexactNumberError) throw new Refusal("invalid_request", error.message);
      throw new HttpError("invalid_json", `The body is not valid JSON: ${messageOf(error)}`);
    });
  checkDepth(body);
  return body;
}

/** Goes before a route's own validator, which then finds the body already read. */
export const jsonBody: MiddlewareHandler<Env> = async (c, next) => {
  await readJson(c);
  c.req.raw.headers.set("content-type", "application/json");
  await next();
};

export function checkDepth(value: unknown): void {
  if (isTooDeep(value)) throw new Refusal("invalid_request", TOO_DEEP);
}

export function parse<Value>(schema: z.ZodType<Value>, input: unknown): Value {
  const { data, error } = schema.safeParse(input);
  if (error) throw new Refusal("invalid_request", describeIssues(error));
  return data;
}

function refuseSize(): never {
  throw new HttpError("too_large", `A request's body may be ${MAX_BODY_BYTES / 1024 / 1024} MiB at most`);
}
