import { z } from "zod";
import type { AgentInfo } from "../../sdk/client/schemas.ts";
import type { Agent } from "../../sdk/index.ts";

// An agent's `accepts` and `returns` as the registry has them, in JSON Schema, for all who lack its code. A check by that
// schema must let through whatever the real one takes. The agent's worker has the last word.

type JsonSchema = NonNullable<AgentInfo["accepts"]>;
type Typing = Pick<AgentInfo, "accepts" | "needsData" | "returns">;

const FAULTS_SHOWN = 5;

export function describeTyping({ accepts, returns }: Pick<Agent, "accepts" | "returns">): Typing {
  const typing: Typing = returns ? { returns: z.toJSONSchema(returns, { io: "output" }) } : {};
  if (!accepts) return typing;
  const schema = inputSchemaOf(accepts);
  return { accepts: schema, needsData: !isOptional(accepts) && faultIn(schema, {}) !== undefined, ...typing };
}

/** What may be given to a schema's `parse`. It throws for one that takes something else than JSON. */
export function inputSchemaOf(schema: z.ZodType): JsonSchema {
  return z.toJSONSchema(schema, {
    io: "input",
    unrepresentable: ({ zodSchema }) => (isCoerced(zodSchema) ? { type: "string" } : "throw"),
    override({ zodSchema, jsonSchema }) {
      const { def } = zodSchema._zod;
      const isPrepared = def.type === "pipe" && def.in instanceof z.ZodTransform;
      if (isCoerced(zodSchema) || isPrepared || def.type === "catch") return allowAnything(jsonSchema);
      if (def.type !== "string" || !def.checks?.some(isBeyondJsonSchema)) return;
      for (const keyword of ["pattern", "format", "allOf", "maxLength"]) delete jsonSchema[keyword];
    },
  });
}

function isCoerced({ _zod: { def } }: z.core.$ZodType): boolean {
  return "coerce" in def && def.coerce === true;
}

/** A pattern there has no flags, and nothing there trims a text before it is checked. */
function isBeyondJsonSchema({ _zod: { def } }: z.core.$ZodCheck<never>): boolean {
  return def.check === "overwrite" || ("pattern" in def && def.pattern instanceof RegExp && def.pattern.flags !== "");
}

/** The shape stays as the first choice, for a reader. */
function allowAnything(schema: JsonSchema): void {
  const shape = Object.entries(schema).filter(([keyword]) => !["id", "description", "default"].includes(keyword));
  for (const [keyword] of shape) delete schema[keyword];
  schema.anyOf = [Object.fromEntries(shape), {}];
}

function isOptional(schema: z.ZodType): boolean {
  return schema._zod.optin !== undefined;
}

/** What `accepts` is given for a request. One with no data counts as `{}`, so that an object's defaults apply. */
export function dataToParse(accepts: z.ZodType, data: unknown): unknown {
  return data === undefined && !isOptional(accepts) ? {} : data;
}

/** Why an agent would refuse a request with this data, in a sentence that names the field. Undefined if it would not. */
export function faultInData({ name, accepts, needsData }: AgentInfo, data: unknown): string | undefined {
  if (!accepts || (data === undefined && !needsData)) return undefined;
  const fault = faultIn(accepts, data === undefined && accepts.type === "object" ? {} : data);
  return fault && unfitRequest(name, data, fault);
}

export function unfitRequest(agent: string, data: unknown, fault: string): string {
  return `${data === undefined ? `${agent} needs data, and the request has none` : `The data does not fit what ${agent} accepts`}. ${fault}`;
}

const parsers = new WeakMap<JsonSchema, z.ZodType>();

/** What is wrong with a value, by a JSON Schema. */
export function faultIn(schema: JsonSchema, data: unknown): string | undefined {
  // A registry of its own, since zod's global one would keep every schema that has an id.
  const parser = parsers.get(schema) ?? z.fromJSONSchema(schema, { registry: z.registry() });
  parsers.set(schema, parser);
  const { error } = parser.safeParse(data);
  return error && describeFaults(error);
}

/** `data.invoice: Invalid input: expected string, received number`. A long list may have a fault in every item. */
export function describeFaults({ issues }: z.core.$ZodError): string {
  const shown = issues.slice(0, FAULTS_SHOWN).map((issue) => describeFault(issue, ["data"]));
  const more = issues.length - shown.length;
  return [...shown, ...(more > 0 ? [`and ${more} more`] : [])].join("; ");
}

/** Of a union zod says only "Invalid input", so the choice that came closest speaks for it. */
function describeFault(issue: z.core.$ZodIssue, within: PropertyKey[]): string {
  const path = [...within, ...issue.path];
  const choices = issue.code === "invalid_union" ? issue.errors : [];
  const distance = (faults: z.core.$ZodIssue[]): number =>
    faults.reduce((sum, { code, path: at }) => sum + (at.length === 0 || code === "invalid_value" ? 100 : 1), 0);
  const closest = choices.toSorted((a, b) => distance(a) - distance(b))[0]?.[0];
  return closest ? describeFault(closest, path) : `${path.map(String).join(".")}: ${issue.message}`.slice(0, 500);
}
