import { interopParse, isInteropZodSchema } from "@langchain/core/utils/types";
import { roleOf } from "../../../../sdk/client/schemas.ts";
import type { ApprovalRule } from "../../../../sdk/tool.ts";
import { callTerms, declaredTerms, type RuleTerms } from "../../../../shared/tools/index.ts";
import type { Run } from "../../run/run.ts";

export interface RuledTool {
  schema: unknown;
  approval: boolean | ApprovalRule<unknown> | undefined;
}

/**
 * A review takes on the terms of its tool's own rule, so that the right person is asked, and only once. Nothing rests on
 * this: the tool service lets a review stand in for the tool's approval only if it had those terms.
 */
export function reviewTerms({ request }: Run, tool: RuledTool | undefined, given: unknown): RuleTerms {
  if (typeof tool?.approval !== "object") return {};
  const { schema, approval: rule } = tool;
  const declared = declaredTerms(rule);
  const { tenant, metadata, taskId, timezone } = request;
  function isHeld(): boolean {
    try {
      const input: unknown = isInteropZodSchema(schema) ? interopParse(schema, given) : given;
      return !rule.when || rule.when(input, { tenant, metadata, taskId, timezone });
    } catch {
      // The call itself reports arguments that do not fit, or a rule that throws.
      return false;
    }
  }
  // A review is the graph's wish for an approver, so the caller's confirmation comes after it, and not in its place.
  const by = roleOf(declared.by) !== undefined && isHeld() ? declared.by : undefined;
  return callTerms({ ...declared, by });
}
