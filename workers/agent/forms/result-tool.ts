import { AIMessage, HumanMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { describeFaults, inputSchemaOf } from "../../../shared/agents/index.ts";
import { OF_THE_REQUEST } from "../models/prompt/turns.ts";
import { jsonIn } from "../models/structured-output.ts";
import { RESULT_NUDGE, RESULT_TOOL } from "../tools/fleet-tools.ts";
import { failureIn } from "../tools/tool-failure.ts";
import { refused, withoutDialect, type ModelTool } from "./model-tools.ts";
import { unfitResult } from "./typed-data.ts";

// How the model of an instructed agent gives the value that the agent `returns`: as the arguments of one more tool.

const MAX_TRIES = 3;
const QUOTED_LENGTH = 300;
const Given = z.object({ output: z.object({ value: z.unknown().optional() }) });

export interface ResultTool extends ModelTool {
  /** The value with which these messages end, if it fits. It throws once the model has used up its tries. */
  resultIn(messages: BaseMessage[]): Promise<{ value?: unknown } | undefined>;
}

export function resultTool(agent: string, returns: z.ZodType): ResultTool {
  // A tool's arguments are an object, so any other value is one field of them.
  const isObject = inputSchemaOf(returns).type === "object";
  const Boxed = z.looseObject({ value: z.unknown().optional() });

  async function faultIn(value: unknown): Promise<string | undefined> {
    const { error } = await returns.safeParseAsync(value);
    return error && describeFaults(error);
  }

  return {
    name: RESULT_TOOL,
    description: "End the task by giving its result. Call this last, by itself, and in place of an answer in words.",
    parameters: withoutDialect(inputSchemaOf(isObject ? returns : z.object({ value: returns }))),
    async perform(_frame, given) {
      const value = isObject ? given : Boxed.safeParse(given).data?.value;
      const fault = await faultIn(value);
      return fault === undefined ? { status: "ok", output: { value } } : refused("invalid_arguments", fault);
    },
    async resultIn(messages) {
      const last = messages.at(-1);
      if (isResult(last) && !failureIn(last)) return Given.parse(last.artifact).output;
      // A model that ignores the tool often writes the value as its text.
      for (const value of isInWords(last) ? [jsonIn(last.text), last.text] : []) {
        if (value !== undefined && (await faultIn(value)) === undefined) return { value };
      }
      const misses = messages.filter((message) => isResult(message) || isInWords(message));
      const miss = misses.length >= MAX_TRIES && misses.at(-1);
      if (!miss) return undefined;
      const fault = isResult(miss) ? failureIn(miss)?.message : `It said: ${miss.text.slice(0, QUOTED_LENGTH)}`;
      throw unfitResult(agent, agent, `Its model had ${MAX_TRIES} tries. ${fault}`);
    },
  };
}

/** Follows a reply in words. It is not stored, since every run comes to it in the same way. */
export function resultNudge(): HumanMessage {
  return new HumanMessage({ content: RESULT_NUDGE, response_metadata: { ...OF_THE_REQUEST } });
}

function isResult(message: BaseMessage | undefined): message is ToolMessage {
  return ToolMessage.isInstance(message) && message.name === RESULT_TOOL;
}

function isInWords(message: BaseMessage | undefined): message is AIMessage {
  return AIMessage.isInstance(message) && !message.tool_calls?.length && !message.invalid_tool_calls?.length;
}
