import { ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { Failure } from "../../sdk/client/schemas.ts";

const Failed = Failure.extend({ comment: z.string().optional() });

/** Why a call of the fleet's failed, without the advice that its message has for the model. */
export function failureIn(message: BaseMessage): Failure | undefined {
  const failed = ToolMessage.isInstance(message) ? Failed.safeParse(message.artifact).data : undefined;
  return failed && { code: failed.code, message: withComment(failed) };
}

/** As code is told it, with what the person who decided the call had to say. */
export function withComment({ message, comment }: z.infer<typeof Failed>): string {
  return comment ? `${message}. Comment: ${comment}` : message;
}
