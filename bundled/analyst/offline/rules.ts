import type { OfflineMove, OfflineRules } from "../../../sdk/index.ts";
import { VERDICT_TOOL } from "../nodes/answer.ts";
import { PLAN_TOOL } from "../nodes/planner.ts";
import { isRejected, worksheetIn } from "../worksheet.ts";
import { readRequest } from "./requests.ts";
import { wordingOf } from "./wording.ts";

/** Stands in for the model in each of the graph's nodes. */
export const analystRules: OfflineRules = ({ text, profile, offered, prompt }) => {
  const { round, clarifications, results, subtask } = worksheetIn(prompt);
  const { steps, question, say } = readRequest(text, clarifications.at(-1)?.answer, profile);

  if (offered.includes(PLAN_TOOL)) {
    // The rules know one way to do each request, so they have no second plan.
    const subtasks = round > 0 ? [] : steps.map(({ goal }, index) => ({ goal, after: index > 0 ? [index] : [] }));
    return giving(PLAN_TOOL, { subtasks, question });
  }
  if (subtask !== undefined) {
    const call = steps[subtask - 1]?.call(results);
    return call ? { calls: [call] } : { answer: "The results give nothing to go on with." };
  }
  if (offered.includes(VERDICT_TOOL)) {
    const undone = steps.filter((_, index) => {
      const result = results.find((each) => each.subtask === index + 1);
      return !result || (result.error && !isRejected(result));
    });
    const goals = undone.map(({ goal }) => goal);
    const missing = say(`Not done: ${goals.join("; ")}.`, `未完成：${goals.join("；")}。`);
    return giving(VERDICT_TOOL, { complete: undone.length === 0, missing, retry: false });
  }
  // The first of three steps only finds the way for the others.
  const shown = results.slice(-2).map((result) => wordingOf(result, say));
  return shown.length > 0 ? { answer: shown.join("\n\n") } : undefined;
};

function giving(tool: string, value: Record<string, unknown>): OfflineMove {
  return { calls: [{ tool, arguments: value }] };
}
