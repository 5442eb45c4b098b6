import { setTimeout as sleep } from "node:timers/promises";
import type { Context, MiddlewareHandler } from "hono";
import type { z } from "zod";
import { InexactNumberError, parseExactJson } from "../../../sdk/client/exact-json.ts";
import { describeIssues, messageOf, Refusal } from "../../../shared/errors.ts";
import { isTooDeep, limitBody, TOO_DEEP } from "../../../shared/http/index.ts";
import { HttpError } from "../errors.ts";
import type { Env } from "./request.ts";

const MIB = 1024 * 1024;
export const MAX_BODY_BYTES = 4 * MIB;
/** For a route that takes files: room for the largest in base64, beside an ordinary body. */
export const MAX_BODY_BYTES_WITH_FILES = 40 * MIB;
/** Parsing costs by the value and not by the byte, so only a body that is mostly long strings may use that room. */
const MAX_VALUES_IN_LARGE_BODY = 200_000;
const REST_MS = 20;

/** Reads a body as JSON whatever its Content-Type, since `curl -d` calls everything a form. */
export async function readJson(c: Context<Env, string>, maxBytes: number, ifEmpty?: object): Promise<unknown> {
  await limitBody(maxBytes, () => refuseSize(`A request's body may be ${maxBytes / MIB} MiB at most`))(
    c,
    async () => {},
  );
  const text = await c.req.text().catch(refuseSyntax);
  if (ifEmpty && text === "") return ifEmpty;
  if (text.length > MAX_BODY_BYTES && hasManyValues(text)) {
    refuseSize(`A request's body may be ${MAX_BODY_BYTES / MIB} MiB at most, apart from its files`);
  }
  await restAfter(text);
  const body = parseBody(text);
  checkDepth(body);
  await restAfter(text);
  return body;
}

/** These go before a route's own validator, which then finds the body already read. */
export const jsonBody = readingJson(MAX_BODY_BYTES);
export const jsonBodyOrNone = readingJson(MAX_BODY_BYTES, {});
export const jsonBodyWithFiles = readingJson(MAX_BODY_BYTES_WITH_FILES);

function readingJson(maxBytes: number, ifEmpty?: object): MiddlewareHandler<Env> {
  return async (c, next) => {
    const body = await readJson(c, maxBytes, ifEmpty);
    // Hono would parse the text a second time.
    Object.assign(c.req, { json: () => Promise.resolve(body) });
    c.req.raw.headers.set("content-type", "application/json");
    await next();
  };
}

/** Each pass over a large body takes tens of milliseconds. Other requests get a moment between two of them. */
async function restAfter(text: string): Promise<void> {
  if (text.length > MIB) await sleep(REST_MS);
}

function parseBody(text: string): unknown {
  try {
    return parseExactJson(text);
  } catch (error) {
    if (error instanceof InexactNumberError) throw new Refusal("invalid_request", error.message);
    return refuseSyntax(error);
  }
}

/** A comma or a bracket comes before each value, and base64 has none. */
function hasManyValues(text: string): boolean {
  let count = 0;
  for (const mark of ",[{") {
    for (let at = text.indexOf(mark); at >= 0; at = text.indexOf(mark, at + 1)) {
      if (++count > MAX_VALUES_IN_LARGE_BODY) return true;
    }
  }
  return false;
}

export function checkDepth(value: unknown): void {
  if (isTooDeep(value)) throw new Refusal("invalid_request", TOO_DEEP);
}

export function parse<Value>(schema: z.ZodType<Value>, input: unknown): Value {
  const { data, error } = schema.safeParse(input);
  if (error) throw new Refusal("invalid_request", describeIssues(error));
  return data;
}

export function refuseSize(message: string): never {
  throw new HttpError("too_large", message);
}

function refuseSyntax(error: unknown): never {
  throw new HttpError("invalid_json", `The body is not valid JSON: ${messageOf(error)}`);
}
