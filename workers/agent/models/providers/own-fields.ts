import { createHash } from "node:crypto";
import { AIMessage, HumanMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import type { Concession, Provider } from "../provider.ts";

const Fields = z.record(z.string(), z.unknown());

/** What the fleet adds to a reply's `additional_kwargs`, beside the fields that its format keeps. */
const Notes = z.object({
  /** The provider's own fields of each call, by the call's id. */
  call_fields: z.record(z.string(), Fields).optional().catch(undefined),
  /** What was said at the end of this reply's prompt. Claude's signatures cover it, so it is said there each time. */
  asked: z.string().optional().catch(undefined),
  /** The provider refused the own fields of the replies before this one, so they stay out from here on. */
  fresh_start: z.boolean().optional().catch(undefined),
});
export type Notes = z.infer<typeof Notes>;

/** OpenAI takes 40 characters, and Anthropic only these. Mistral takes nothing but nine letters and digits. */
const PORTABLE_ID = /^[\w-]{1,40}$/;
const SHORT_ID = /^[a-zA-Z\d]{9}$/;

const shortHash = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 9);

export function callFields(reply: AIMessage, id: string | undefined): Record<string, unknown> | undefined {
  return Notes.parse(reply.additional_kwargs).call_fields?.[id ?? ""];
}

/** Says in a reply's `response_metadata` who wrote it. One name at two addresses is two models, with different keys. */
export function authorOf({ name, baseUrl }: Provider): { model_name: string; model_address: string } {
  return { model_name: name, model_address: shortHash(baseUrl ?? "") };
}

/** The conversation for one model: its own replies as it wrote them, and the others' in a form that it accepts. */
export function messagesFor(
  provider: Provider,
  messages: BaseMessage[],
  concessions: ReadonlySet<Concession>,
): BaseMessage[] {
  const author = authorOf(provider);
  const isOwn = (message: BaseMessage): boolean => {
    const about: Record<string, unknown> = message.response_metadata;
    // A message that a user's code made for their own model has no author, and a reply stored by 0.1.0 has no address.
    if (about.model_name === undefined) return provider.kind === "langchain";
    return (
      about.model_name === author.model_name && (about.model_address ?? author.model_address) === author.model_address
    );
  };
  const keptFrom = concessions.has("no_own_fields")
    ? messages.length
    : messages.findLastIndex((message) => message.additional_kwargs.fresh_start === true && isOwn(message));
  const renamed = new Map<string, string>();

  return messages.flatMap((message, place): BaseMessage[] => {
    if (ToolMessage.isInstance(message)) {
      const { content, name, status } = message;
      const tool_call_id = renamed.get(message.tool_call_id);
      return [tool_call_id ? new ToolMessage({ content, name, status, tool_call_id }) : message];
    }
    if (!AIMessage.isInstance(message)) return [message];
    const own = isOwn(message);
    const tool_calls = message.tool_calls?.map(({ id = "", ...call }) => {
      const fits = concessions.has("short_call_ids") ? SHORT_ID.test(id) : own || PORTABLE_ID.test(id);
      if (!fits) renamed.set(id, shortHash(id));
      return { ...call, id: renamed.get(id) ?? id };
    });
    const additional_kwargs = own && place >= keptFrom ? message.additional_kwargs : {};
    const { content, response_metadata } = message;
    const reply = new AIMessage({ content, name: message.name, tool_calls, additional_kwargs, response_metadata });
    const { asked } = Notes.parse(additional_kwargs);
    return asked ? [new HumanMessage(asked), reply] : [reply];
  });
}
