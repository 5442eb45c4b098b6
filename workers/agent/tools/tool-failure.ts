import { ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { Failure, Message } from "../../../sdk/client/schemas.ts";

const Failed = Failure.extend({
  comment: z.string().optional(),
  done: z.boolean().optional(),
  correction: Message.optional(),
});

/** With `done`, the call took effect all the same, or may have. */
export type CallFailure = Failure & { done?: boolean | undefined; correction?: Message | undefined };

/** Why a call of the fleet's failed, without the advice that its message has for the model. */
export function failureIn(message: BaseMessage): CallFailure | undefined {
  const failed = ToolMessage.isInstance(message) ? Failed.safeParse(message.artifact).data : undefined;
  return (
    failed && { code: failed.code, message: withComment(failed), done: failed.done, correction: failed.correction }
  );
}

/** As code is told it, with what the person who decided the call had to say. */
export function withComment({ message, comment }: z.infer<typeof Failed>): string {
  return comment ? `${message}. Comment: ${comment}` : message;
}
