import { z } from "zod";

// The checks of an approval rule, for a config's tools and for adopted ones. Each message follows the words "must be".

const CENTURY_MS = 100 * 366 * 24 * 60 * 60_000;

const callback = z.custom((value) => typeof value === "function", "a function");
const countError = "a whole number above 0";
const count = z.int(countError).positive(countError);
const byError = '"caller" or { role }, such as { role: "finance" }';
const roleError = "the name of one role: 1 to 256 printable characters, with no space at either end";
const role = z.string(roleError).regex(/^(?!\s)\P{C}{1,256}(?<!\s)$/u, roleError);
const fieldsError = 'a list of the names of fields, such as ["cents"]';

export const RULE_SHAPE = "{ when, summary, expiresInMs, by, editable, remindAfterMs }";

export const ruleFields = {
  when: callback.optional(),
  summary: callback.optional(),
  expiresInMs: count.optional(),
  by: z.union([z.literal("caller"), z.strictObject({ role }, byError)], byError).optional(),
  editable: z.array(z.string(fieldsError), fieldsError).optional(),
  remindAfterMs: count.max(CENTURY_MS, "at most a hundred years").optional(),
};

/** How long a call waits for a decision, unless its tool says otherwise. */
export const APPROVAL_EXPIRY_MS = 7 * 24 * 60 * 60 * 1000;

export interface RuleFault {
  option: "editable" | "remindAfterMs";
  mustBe: string;
}

/** What is wrong with a rule of the right shape. `fields` are those of the tool's input, if they are known. */
export function faultInRule(
  rule: boolean | { editable?: readonly string[]; remindAfterMs?: number; expiresInMs?: number } | undefined,
  fields: string[] | undefined,
): RuleFault | undefined {
  if (typeof rule !== "object") return undefined;
  const { editable = [], remindAfterMs = 0, expiresInMs = APPROVAL_EXPIRY_MS } = rule;
  const unknown = fields && editable.find((name) => !fields.includes(name));
  if (fields && unknown !== undefined) {
    const known = fields.join(", ") || "it has none";
    return {
      option: "editable",
      mustBe: `among the tool's fields (${known}), which ${JSON.stringify(unknown)} is not`,
    };
  }
  if (remindAfterMs < expiresInMs) return undefined;
  return { option: "remindAfterMs", mustBe: `less than ${expiresInMs}, after which the approval has expired` };
}

const Fields = z.record(z.string(), z.unknown());

/** The fields of an object's schema, in zod 3, zod 4 or JSON Schema. Undefined if it is of another kind. */
export function fieldsOfSchema(schema: unknown): string[] | undefined {
  if (typeof schema !== "object" || schema === null) return undefined;
  const fields = Fields.safeParse(Reflect.get(schema, "shape") ?? Reflect.get(schema, "properties")).data;
  // A transform wraps the object: zod 4 keeps that in `in`, and zod 3 in `_def.schema`.
  const inner: unknown = Reflect.get(schema, "in") ?? Reflect.get(Object(Reflect.get(schema, "_def")), "schema");
  return fields ? Object.keys(fields) : fieldsOfSchema(inner);
}
