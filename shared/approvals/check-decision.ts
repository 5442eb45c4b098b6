import { Validator } from "@cfworker/json-schema";
import { z } from "zod";
import { allowedDecisionsOf, type AllowedDecision, type Decision } from "../../sdk/client/schemas.ts";
import type { Registry } from "../agents/index.ts";
import { fingerprint } from "../db/index.ts";
import { describeIssues, Refusal } from "../errors.ts";
import type { ApprovalRequest } from "../tasks/index.ts";
import { describeFixed, fixedFieldsChanged, isJsonObject } from "../tools/index.ts";
import { unknownFields } from "./unknown-fields.ts";

type JsonSchema = Record<string, unknown>;

const AS_SENT: Record<AllowedDecision, string> = {
  approve: '"approve" as it stands',
  edit: '"approve" with "arguments"',
  reject: '"reject"',
  resolve: '"resolve" with a "result"',
};

const invalid = (message: string): Refusal => new Refusal("invalid_request", message);

/**
 * An edit that names only editable fields, of a call that has others, cannot be meant as all of its arguments. So the rest
 * stay as they were asked for.
 */
export function withWholeEdit({ arguments: asked, editable }: ApprovalRequest, given: Decision): Decision {
  if (!editable || !given.arguments || !isJsonObject(asked)) return given;
  const isEditable = (name: string): boolean => editable.includes(name);
  const sent = Object.keys(given.arguments);
  const isPart = sent.length > 0 && sent.every(isEditable) && !Object.keys(asked).every(isEditable);
  return isPart ? { ...given, arguments: { ...asked, ...given.arguments } } : given;
}

/** Catches a mistake while the person can still mend it. The tool checks its arguments again, with its own schema. */
export async function checkDecision(registry: Registry, request: ApprovalRequest, given: Decision): Promise<void> {
  checkAllowed(request, given);
  const { arguments: edited, result } = given;
  const { tool, kind, inputSchema } = request;
  const listed = async () => (await registry.tools()).find(({ name }) => name === tool);
  if (edited !== undefined) {
    const schema = inputSchema ?? (await listed())?.inputSchema ?? {};
    const unknown = unknownFields(schema, edited);
    if (unknown.length > 0) throw invalid(`The tool ${tool} takes no ${unknown.map((name) => `"${name}"`).join(", ")}`);
    checkFit(tool, "arguments", schema, edited);
  }
  // An answer in the place of a call goes to a model, and not to code. A tool that brings its schema is not the listed one.
  if (result !== undefined && kind === "outcome" && !inputSchema) {
    checkFit(tool, "result", (await listed())?.outputSchema ?? {}, result);
  }
}

function checkAllowed(request: ApprovalRequest, { decision, arguments: edited, result }: Decision): void {
  if (decision === "resolve" && request.kind !== "outcome" && !request.allowedDecisions) {
    throw invalid('"resolve" is for a call whose outcome is unknown: approve or reject this one');
  }
  if (edited !== undefined && (decision !== "approve" || request.kind !== "call")) {
    throw invalid("Arguments can be edited only when approving a call that has not yet run");
  }
  const changed = fixedFieldsChanged(request, edited);
  if (changed.length > 0) throw invalid(describeFixed(request.tool, changed, request.editable));
  const allowed = allowedDecisionsOf(request);
  // A form may send back the arguments that it showed.
  const isEdit =
    edited !== undefined && (allowed.includes("edit") || fingerprint(edited) !== fingerprint(request.arguments));
  const made = isEdit ? "edit" : decision;
  if (!allowed.includes(made)) {
    const ways = allowed.map((each) => AS_SENT[each]).join(", or ");
    throw invalid(
      `The review of ${request.tool} does not allow "${made}". Its allowedDecisions are ${JSON.stringify(allowed)}: send ${ways}`,
    );
  }
  if ((result !== undefined) !== (decision === "resolve")) throw invalid('"resolve" and "result" go together');
}

function checkFit(tool: string, field: string, schema: JsonSchema, value: unknown): void {
  const misfit = misfitOf(schema, value);
  if (misfit) throw invalid(`"${field}" does not fit the tool ${tool}: ${misfit}`);
}

/** Zod words its findings best and knows defaults, but refuses parts of JSON Schema that others' tools have, such as `not`. */
function misfitOf(schema: JsonSchema, value: unknown): string | undefined {
  try {
    const { error } = z.fromJSONSchema(schema, { registry: z.registry() }).safeParse(value);
    return error && describeIssues(error);
  } catch {
    return plainMisfitOf(schema, value);
  }
}

function plainMisfitOf(schema: JsonSchema, value: unknown): string | undefined {
  try {
    const innermost = new Validator(structuredClone(schema)).validate(value).errors.at(-1);
    return innermost && `${innermost.instanceLocation}: ${innermost.error}`;
  } catch {
    // The schema itself is faulty, as with a reference to nothing. That must not keep a person from deciding.
    return undefined;
  }
}
