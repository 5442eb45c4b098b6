import type { z } from "zod";
import type { Tool } from "../../../sdk/index.ts";
import type { Result } from "../worksheet.ts";

/** One subtask of the offline engine's plan. Each follows the one before it. */
export interface Step {
  goal: string;
  /** Undefined if the results so far give nothing to go on with. */
  call(results: Result[]): { tool: string; arguments: Record<string, unknown> } | undefined;
}

export function step<Input extends z.ZodObject>(
  goal: string,
  tool: Tool<Input>,
  input: z.input<Input> | ((results: Result[]) => z.input<Input> | undefined),
): Step {
  return {
    goal,
    call(results) {
      const given = typeof input === "function" ? input(results) : input;
      return given && { tool: tool.name, arguments: given };
    },
  };
}
