import { runInNewContext } from "node:vm";
import { z } from "zod";
import { quoteInexactNumbers } from "../../../sdk/client/index.ts";
import { defineTool, ToolError } from "../../../sdk/index.ts";

const TIME_LIMIT_MS = 1000;
const MAX_ERRORS = 20;
const Stopped = z.object({ code: z.literal("ERR_SCRIPT_EXECUTION_TIMEOUT") });

export const dataCleaner = defineTool({
  name: "data_cleaner_tool",
  description:
    "Get a JSON object or array out of text or Markdown, repair it (quotes, commas, comments, a cut-off end), and check it against a JSON Schema.",
  kind: "read",
  input: z.object({
    text: z.string().min(1).max(200_000),
    schema: z.record(z.string(), z.unknown()).nullish().describe("A JSON Schema"),
  }),
  output: z.object({
    value: z.unknown(),
    repaired: z.boolean(),
    valid: z.boolean().optional().describe("Set when a schema was given"),
    errors: z.array(z.string()).optional(),
  }),
  async run({ text, schema }) {
    const [{ jsonrepair }, { Validator }] = await Promise.all([import("jsonrepair"), import("@cfworker/json-schema")]);
    const found = jsonIn(text);
    const json = attempt("The JSON cannot be repaired", () => jsonrepair(found));
    const value: unknown = JSON.parse(quoteInexactNumbers(json));
    const cleaned = { value, repaired: json !== found };
    if (!schema) return cleaned;

    const { valid, errors } = attempt("The schema cannot be used", () =>
      new Validator(schema, "2020-12", false).validate(JSON.parse(json)),
    );
    // The validator also reports each object and array on the way to a fault.
    const faults = errors.filter(({ keyword }) => !["properties", "items", "prefixItems", "$ref"].includes(keyword));
    return {
      ...cleaned,
      valid,
      errors: faults.slice(0, MAX_ERRORS).map((at) => `${at.instanceLocation}: ${at.error}`),
    };
  },
});

/** The first fenced block that holds JSON, else the text from its first bracket to the last one that matches it. */
function jsonIn(text: string): string {
  const startsAsJson = (part: string): boolean => /^\s*[[{]/.test(part);
  const blocks = text.split("```").flatMap((part, index) => (index % 2 === 1 ? part.replace(/^\w*/, "") : []));
  const body = (startsAsJson(text) ? text : (blocks.find(startsAsJson) ?? text)).trim();
  const start = body.search(/[[{]/);
  if (start < 0) throw new ToolError("The text holds no JSON object or array", { code: "invalid_json" });
  const end = body.lastIndexOf(body[start] === "{" ? "}" : "]") + 1;
  // What follows may be more of a value that was cut off, and not prose.
  const cutOff = end <= start || /^\s*,\s*(?:["'[{\d]|\w+\s*:)/.test(body.slice(end));
  return body.slice(start, cutOff ? undefined : end);
}

/** With a time limit, because a `pattern` in a schema can backtrack for years, and would stop every other call. */
function attempt<Value>(failure: string, work: () => Value): Value {
  const done: Value[] = [];
  try {
    runInNewContext("work()", { work: () => done.push(work()) }, { timeout: TIME_LIMIT_MS });
  } catch (cause) {
    if (!Stopped.safeParse(cause).success) {
      const reason = cause instanceof Error ? cause.message.split("\n")[0] : String(cause);
      throw new ToolError(`${failure}: ${reason}`, { code: "invalid_json", cause });
    }
  }
  const [value] = done;
  if (value === undefined) throw new ToolError(`${failure} within ${TIME_LIMIT_MS} ms`, { code: "timeout" });
  return value;
}
