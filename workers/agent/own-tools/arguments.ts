import { validate } from "@cfworker/json-schema";
import type { RunnableConfig } from "@langchain/core/runnables";
import { ToolInputParsingException } from "@langchain/core/tools";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { interopParseAsync, isInteropZodError, isInteropZodSchema } from "@langchain/core/utils/types";
import { z } from "zod";
import type { LangChainTool } from "../../../sdk/adopt-tool.ts";
import { asStored } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { isJsonObject } from "../../../shared/tools/index.ts";

// A LangChain tool is invoked with a model's tool call or with bare arguments, which need not be an object. The ledger
// and an approver always get one, with anything else under `input`, as LangChain shows a string tool to a model.

const ToolCall = z.looseObject({ type: z.literal("tool_call"), args: z.unknown(), id: z.string().optional() });
const WithToolCall = z.object({ toolCall: z.object({ id: z.string() }) });

export interface Invocation {
  /** As the tool's caller gave them. */
  args: unknown;
  /** The same as a JSON object. */
  given: Record<string, unknown>;
  isToolCall: boolean;
  /** If it is set, the caller expects a `ToolMessage` with this id. */
  callId: string | undefined;
  /** The same invocation with a person's edit of `given`. */
  edited(given: unknown): { input: unknown; args: unknown };
}

export function readInvocation(input: unknown, config: RunnableConfig | undefined): Invocation {
  const call = ToolCall.safeParse(input).data;
  const args = call ? call.args : input;
  const stored = asStored(args);
  return {
    args,
    given: isJsonObject(stored) ? stored : { input: stored },
    isToolCall: call !== undefined,
    callId: call?.id ?? WithToolCall.safeParse(config).data?.toolCall.id,
    edited(given) {
      const changed = !isJsonObject(stored) && isJsonObject(given) ? given.input : given;
      return { input: call ? { ...call, args: changed } : changed, args: changed };
    },
  };
}

/**
 * What the tool's code will be given. It throws what the tool itself would, but before anybody is asked or an intent is
 * stored, so that a model's slip is never an unknown outcome.
 */
export async function parseArguments({ schema }: LangChainTool, args: unknown): Promise<unknown> {
  try {
    return await parse(schema, args);
  } catch (error) {
    if (typeof args !== "object" || args === null) {
      const wrapped = await parse(schema, { input: args }).then((value) => ({ value }), ignore);
      if (wrapped) return wrapped.value;
    }
    const details = isInteropZodError(error) && error instanceof Error ? prettify(error) : messageOf(error);
    const message = `Received tool input did not match expected schema\n\n${details}`;
    throw new ToolInputParsingException(message, JSON.stringify(args));
  }
}

const ignore = (): undefined => undefined;
const Issues = z.object({ issues: z.array(z.custom<z.core.$ZodIssue>()) });

function prettify(error: Error): string {
  return z.prettifyError(Issues.parse(error));
}

async function parse(schema: unknown, args: unknown): Promise<unknown> {
  if (isInteropZodSchema(schema)) return interopParseAsync(schema, args);
  if (!isJsonObject(schema)) return args;
  const innermost = validate(args, schema).errors.at(-1);
  if (innermost) throw new Error(`${innermost.instanceLocation}: ${innermost.error}`);
  return args;
}

/** What a person's edit must fit. A schema that JSON cannot describe takes any, and is checked when the call is made. */
export function editSchemaOf({ schema }: Pick<LangChainTool, "schema">): Record<string, unknown> {
  try {
    const json = asStored(isInteropZodSchema(schema) ? toJsonSchema(schema, { io: "input" }) : schema);
    if (!isJsonObject(json)) return {};
    const isObject = json.type === undefined || json.type === "object";
    return isObject ? json : { type: "object", properties: { input: json }, required: ["input"] };
  } catch {
    return {};
  }
}
