import type { BaseMessage } from "@langchain/core/messages";
import { ChatOpenAICompletions, convertMessagesToCompletionsMessageParams } from "@langchain/openai";
import { EventSourceParserStream } from "eventsource-parser/stream";
import OpenAI from "openai";
import { z } from "zod";
import { quoteInexactNumbers } from "../../../sdk/client/exact-json.ts";
import { BrokenReply } from "./model-failure.ts";
import { portableSchema } from "./portable-schema.ts";
import type { Delta, Endpoint, Replies } from "./provider.ts";

const REASONING_FIELDS = ["reasoning_content", "reasoning"] as const;

const text = z.string().nullish();
const Piece = z.object({
  content: text,
  refusal: text,
  reasoning_content: text,
  reasoning: text,
  tool_calls: z
    .array(
      z.object({
        index: z.number().nullish(),
        id: text,
        function: z.object({ name: text, arguments: z.unknown().optional() }).nullish(),
      }),
    )
    .nullish(),
});
const Completion = z.object({
  choices: z.array(z.object({ delta: Piece.nullish(), message: Piece.nullish(), finish_reason: text })).nullish(),
  usage: z.object({ prompt_tokens: z.number().nullish(), completion_tokens: z.number().nullish() }).nullish(),
  error: z.union([z.string(), z.object({ message: z.string(), code: z.unknown().optional() })]).nullish(),
});
type Completion = z.infer<typeof Completion>;

/**
 * Any endpoint that speaks OpenAI's chat completions. LangChain writes the request, but the reply is read here,
 * because its reader drops `reasoning`, loses calls in a reply with no role, and takes a cut stream for a whole one.
 */
export function openAiReplies(endpoint: Endpoint): Replies {
  const { model, apiKey, baseUrl, temperature, maxTokens } = endpoint;
  const client = new OpenAI({ apiKey, baseURL: baseUrl ?? null, maxRetries: 0 });
  const requests = new ChatOpenAICompletions({ model, apiKey, temperature, maxTokens, streaming: true });

  return async function* ({ messages, tools, toolChoice, stop }, signal) {
    const shown = tools.map(({ type, function: tool }) => ({
      type,
      function: { ...tool, parameters: portableSchema(tool.parameters) },
    }));
    const request = {
      ...requests.invocationParams({ tools: shown, tool_choice: toolChoice, stop }),
      messages: messages.flatMap((message) => toWire(message, endpoint)),
    };
    const response = await client.chat.completions.create(request, { signal }).asResponse();
    const keep: Record<string, string> = {};
    for await (const completion of completions(response)) yield toDelta(completion, keep);
    yield { keep };
  };
}

/** Reasoning goes back to the model that wrote it, in the field that it came in. Some refuse a tool result without it. */
function toWire(message: BaseMessage, { name, model }: Endpoint): OpenAI.ChatCompletionMessageParam[] {
  const params = convertMessagesToCompletionsMessageParams({ messages: [message], model });
  const field = REASONING_FIELDS.find((each) => each in message.additional_kwargs);
  const own = "model_name" in message.response_metadata && message.response_metadata.model_name === name;
  return field && own ? params.map((param) => ({ ...param, [field]: message.additional_kwargs[field] })) : params;
}

async function* completions(response: Response): AsyncGenerator<Completion> {
  // Some servers answer in one piece although they were asked to stream.
  if (!response.body || response.headers.get("content-type")?.includes("application/json")) {
    yield parse(await response.text());
    return;
  }
  let finished = false;
  const events = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
  for await (const { data } of events) {
    if (data.trim() === "[DONE]") finished = true;
    else if (data) {
      const completion = parse(data);
      finished ||= Boolean(completion.choices?.[0]?.finish_reason);
      yield completion;
    }
  }
  if (!finished) throw new BrokenReply();
}

function parse(json: string): Completion {
  let completion;
  try {
    completion = Completion.parse(JSON.parse(quoteInexactNumbers(json)));
  } catch {
    throw new BrokenReply(`the reply is not a chat completion: ${json}`);
  }
  const { error } = completion;
  if (!error) return completion;
  if (typeof error === "string") throw new BrokenReply(error);
  throw new BrokenReply(error.message, typeof error.code === "number" ? error.code : undefined);
}

function toDelta({ choices, usage }: Completion, keep: Record<string, string>): Delta {
  const choice = choices?.[0];
  const piece = choice?.delta ?? choice?.message ?? {};
  const field = REASONING_FIELDS.find((each) => piece[each]);
  const reasoning = (field && piece[field]) ?? "";
  if (field) keep[field] = (keep[field] ?? "") + reasoning;
  return {
    text: piece.content || piece.refusal || "",
    reasoning,
    calls: piece.tool_calls?.map(({ index, id, function: call }, place) => {
      const args = call?.arguments ?? "";
      return {
        index: choice?.delta ? index : place,
        id,
        name: call?.name,
        args: typeof args === "string" ? args : JSON.stringify(args),
      };
    }),
    tokens: usage ? { inputTokens: usage.prompt_tokens ?? 0, outputTokens: usage.completion_tokens ?? 0 } : undefined,
    finishReason: choice?.finish_reason ?? undefined,
  };
}
