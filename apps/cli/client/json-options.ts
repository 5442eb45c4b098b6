import { InvalidArgumentError } from "commander";
import { z } from "zod";
import { InexactNumberError, parseExactJson } from "../../../sdk/client/exact-json.ts";
import { Metadata } from "../../../sdk/client/schemas.ts";

// The values of the flags that take JSON.

export function jsonObject(text: string): Metadata {
  return readJson(text, Metadata, "a JSON object");
}

/** In a box, because commander takes a null for no value. */
export function jsonValue(text: string): { value: unknown } {
  return { value: readJson(text, z.unknown(), `JSON, such as '{"invoice": "INV-7"}'`) };
}

export function readJson<Value>(text: string, schema: z.ZodType<Value>, expected: string): Value {
  try {
    return schema.parse(parseExactJson(text));
  } catch (error) {
    throw new InvalidArgumentError(
      error instanceof InexactNumberError ? `${error.message}.` : `It must be ${expected}.`,
    );
  }
}
