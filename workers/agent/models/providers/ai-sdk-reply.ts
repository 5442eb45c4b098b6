import {
  AISDKError,
  APICallError,
  UnsupportedFunctionalityError,
  type LanguageModelV3,
  type LanguageModelV3CallOptions,
  type LanguageModelV3StreamPart,
} from "@ai-sdk/provider";
import { z } from "zod";
import { Allowance, LIMITS } from "../../limits.ts";
import { parserErrorIn, unreadableEvent } from "../faulty-reply.ts";
import { BrokenReply, errorFrom } from "../model-failure.ts";
import type { Delta } from "../provider.ts";
import type { KeptPart } from "./ai-sdk-prompt.ts";
import { unsendable } from "./content-parts.ts";

const RefusalEvent = z.object({ type: z.literal("response.refusal.delta") });

/** The reply of one of the AI SDK's providers. What it marks as the provider's own is kept, unread. */
export async function* aiSdkDeltas(model: LanguageModelV3, options: LanguageModelV3CallOptions): AsyncGenerator<Delta> {
  const parts = new Map<string, KeptPart>();
  let finished = false;
  let refusing = false;
  // The SDK gathers a call's arguments itself, so its reader does not see them until they have ended.
  const gathered = new Allowance(LIMITS.reply);

  for await (const event of streamOf(model, options)) {
    switch (event.type) {
      case "raw":
        // The SDK passes OpenAI's refusal on as text, and does not report it if the reply also has a call.
        refusing ||= RefusalEvent.safeParse(event.rawValue).success;
        break;
      case "text-start":
      case "text-delta":
      case "text-end": {
        const text = "delta" in event ? event.delta : "";
        const part = notePart(parts, "text", event);
        part.length = (part.length ?? 0) + text.length;
        if (text) yield refusing ? { refusal: text } : { text };
        break;
      }
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end": {
        const reasoning = "delta" in event ? event.delta : "";
        const part = notePart(parts, "reasoning", event);
        part.text = (part.text ?? "") + reasoning;
        yield { reasoning: event.type === "reasoning-start" ? "\n\n" : reasoning };
        break;
      }
      case "tool-input-delta":
        gathered.spend(Buffer.byteLength(event.delta));
        break;
      case "tool-call":
        // A tool that `extraBody` has the provider run is not the fleet's to run.
        if (event.providerExecuted) break;
        yield {
          calls: [
            {
              index: parts.size,
              id: event.toolCallId,
              name: event.toolName,
              args: event.input,
              keep: event.providerMetadata,
            },
          ],
        };
        parts.set(`call ${parts.size}`, { type: "call" });
        break;
      case "error":
        throw event.error instanceof Error ? translated(event.error) : errorFrom(event.error);
      case "finish": {
        const { unified, raw } = event.finishReason;
        const { inputTokens: input, outputTokens: output } = event.usage;
        // A stream that just stops is given this reason.
        finished = unified !== "other" || raw !== undefined;
        const kept = [...parts.values()];
        yield {
          finishReason: raw ?? unified.replace("-", "_"),
          finishMessage: z.string().safeParse(event.providerMetadata?.google?.finishMessage).data,
          refusal: unified === "content-filter" ? "" : undefined,
          keep: kept.some((part) => part.options) ? { parts: kept } : undefined,
          tokens: {
            inputTokens: input.total ?? 0,
            outputTokens: output.total ?? 0,
            cachedTokens: input.cacheRead ?? 0,
            cacheWriteTokens: input.cacheWrite ?? 0,
            reasoningTokens: output.reasoning ?? 0,
          },
        };
        break;
      }
      default:
    }
  }
  if (!finished) throw new BrokenReply();
}

function notePart(
  parts: Map<string, KeptPart>,
  type: KeptPart["type"],
  { id, providerMetadata = {} }: { id: string; providerMetadata?: KeptPart["options"] },
): KeptPart {
  const part = parts.get(`${type} ${id}`) ?? { type };
  parts.set(`${type} ${id}`, part);
  for (const [provider, fields] of Object.entries(providerMetadata)) {
    part.options = { ...part.options, [provider]: { ...part.options?.[provider], ...fields } };
  }
  return part;
}

async function* streamOf(
  model: LanguageModelV3,
  options: LanguageModelV3CallOptions,
): AsyncGenerator<LanguageModelV3StreamPart> {
  try {
    yield* (await model.doStream(options)).stream;
  } catch (error) {
    throw translated(error);
  }
}

function translated(error: unknown): unknown {
  if (UnsupportedFunctionalityError.isInstance(error)) return unsendable(error.functionality);
  if (APICallError.isInstance(error)) {
    const { message, statusCode: status, responseBody: body, cause = parserErrorIn(body) } = error;
    // With a cause it is the network's error or the parser's, which says more.
    return cause ? translated(cause) : new BrokenReply(message, { status, body });
  }
  return AISDKError.isInstance(error) ? unreadableEvent(error) : error;
}
