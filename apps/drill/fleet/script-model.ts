import { randomUUID } from "node:crypto";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessageChunk, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { ChatGenerationChunk, type ChatResult } from "@langchain/core/outputs";
import { z } from "zod";
import { readScript, wording, type Step } from "../script.ts";
import { moment } from "./tools.ts";

export const HANDED_OVER = "The task was handed to you.";

const Result = z.object({ label: z.string().optional(), text: z.string().optional() });

/** A chat model that follows the script. Like a real one, it takes time, streams, and gives new call ids every time. */
export class ScriptModel extends BaseChatModel {
  _llmType(): string {
    return "drill";
  }

  override bindTools(): this {
    return this;
  }

  _generate(): Promise<ChatResult> {
    throw new Error("The drill's model only streams");
  }

  override async *_streamResponseChunks(messages: BaseMessage[]): AsyncGenerator<ChatGenerationChunk> {
    const asked = messages.findLastIndex(({ type }) => type === "human");
    const script = readScript(messages[asked]?.text ?? "");
    const since = messages.slice(asked + 1);
    const stage = script.stages[since.filter(({ type }) => type === "ai").length];
    await moment();

    if (script.handoff && !messages[0]?.text.includes(HANDED_OVER)) {
      yield calling([{ name: "handoff", args: { agent: script.handoff } }]);
    } else if (stage) {
      yield calling(stage.map(callFor));
    } else {
      const results = since.filter((message) => ToolMessage.isInstance(message)).map(wordOf);
      for (const text of wording(script, results)) {
        yield new ChatGenerationChunk({ text, message: new AIMessageChunk(text) });
        await moment();
      }
    }
  }
}

function callFor(step: Step): { name: string; args: object } {
  if (step.kind === "ask") return { name: "ask_user", args: { question: step.label } };
  if (step.kind !== "delegate") return { name: step.kind, args: { label: step.label } };
  return { name: "delegate", args: { agent: step.agent, text: JSON.stringify(step.script) } };
}

function calling(calls: { name: string; args: object }[]): ChatGenerationChunk {
  const chunks = calls.map(({ name, args }, index) => ({ index, id: randomUUID(), name, args: JSON.stringify(args) }));
  return new ChatGenerationChunk({ text: "", message: new AIMessageChunk({ content: "", tool_call_chunks: chunks }) });
}

function wordOf({ status, text }: ToolMessage): string {
  if (status === "error") return text.includes("refused this call") ? "refused" : text;
  const result = Result.parse(JSON.parse(text));
  return result.label ?? result.text ?? "";
}
