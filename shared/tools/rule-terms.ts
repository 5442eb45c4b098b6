import { roleOf, type ApprovalTerms } from "../../sdk/client/schemas.ts";
import { fingerprint } from "../db/index.ts";
import { isJsonObject } from "./adopted.ts";
import type { RuleTerms } from "./call-protocol.ts";

// What a tool's approval rule means for those who decide.

type Rule = boolean | (Omit<RuleTerms, "editable"> & { editable?: readonly string[] }) | undefined;

/** The part of a rule that is data, as it was declared. */
export function declaredTerms(rule: Rule): RuleTerms {
  if (typeof rule !== "object") return {};
  const { by, editable, remindAfterMs } = rule;
  return { by, editable: editable && [...editable], remindAfterMs };
}

/** A rule that says who decides lets them edit only what it lists. One that says neither takes any edit, as in 0.1.0. */
export function callTerms({ by, editable, remindAfterMs }: RuleTerms): RuleTerms {
  return { by, editable: editable ?? (by && []), remindAfterMs };
}

/** Whether a call took effect is for the same role to say, and never for the task's caller. */
export function outcomeTerms({ by, remindAfterMs }: RuleTerms): RuleTerms {
  return { by: roleOf(by) === undefined ? undefined : by, remindAfterMs };
}

/** The fields outside `editable` that an edit has changed, added or left out. */
export function fixedFieldsChanged(
  { arguments: asked, editable }: Pick<ApprovalTerms, "editable"> & { arguments: unknown },
  edited: unknown,
): string[] {
  if (!editable || edited === undefined) return [];
  const [before, after] = [printsOf(asked), printsOf(edited)];
  const names = new Set([...before.keys(), ...after.keys()]);
  return [...names].filter((name) => !editable.includes(name) && before.get(name) !== after.get(name));
}

function printsOf(given: unknown): Map<string, string> {
  return new Map(Object.entries(isJsonObject(given) ? given : {}).map(([name, value]) => [name, fingerprint(value)]));
}

export function describeFixed(tool: string, changed: string[], editable: string[] = []): string {
  const quoted = (names: string[]): string => names.map((name) => JSON.stringify(name)).join(", ");
  const may = editable.length > 0 ? `Only ${quoted(editable)} may be edited` : "None of its fields may be edited";
  return `${quoted(changed)} of this call to ${tool} cannot be changed, added or left out. ${may}`;
}
