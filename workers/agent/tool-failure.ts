import { ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { Failure } from "../../sdk/client/schemas.ts";

/** Why a call of the fleet's failed, without the advice that its message has for the model. */
export function failureIn(message: BaseMessage): Failure | undefined {
  return ToolMessage.isInstance(message) ? Failure.safeParse(message.artifact).data : undefined;
}
