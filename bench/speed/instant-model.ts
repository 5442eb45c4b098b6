import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import type { ChatResult } from "@langchain/core/outputs";
import { z } from "zod";

export const NOTES_TABLE = "create table notes (id serial primary key, text text not null)";
export const INSERT_NOTE = "insert into notes (text) values ($1) returning text";
export const Note = z.object({ text: z.string() });

/** Calls `add_note` with the request, then answers with the tool's result. Both contenders use this same class. */
export class InstantModel extends BaseChatModel {
  _llmType(): string {
    return "instant";
  }

  override bindTools(): this {
    return this;
  }

  _generate(messages: BaseMessage[]): Promise<ChatResult> {
    const last = messages.at(-1);
    const message =
      last?.type === "tool"
        ? new AIMessage(`Saved ${Note.parse(JSON.parse(last.text)).text}`)
        : new AIMessage({ content: "", tool_calls: [{ id: "call", name: "add_note", args: { text: last?.text } }] });
    return Promise.resolve({ generations: [{ text: message.text, message }] });
  }
}
