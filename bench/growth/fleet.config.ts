import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import type { ChatResult } from "@langchain/core/outputs";
import { createAgent } from "langchain";
import { defineAgent, defineConfig, defineTool, type AgentContext } from "taskfleet";
import { z } from "zod";

/** Postgres cannot compress it, so what is stored is not flattered. */
const noise = (length: number): string => randomBytes(length).toString("base64").slice(0, length);

/** To "steps N" it calls `read_page` N times, one after another, and then answers. It answers anything else at once. */
class CountingModel extends BaseChatModel {
  _llmType(): string {
    return "counting";
  }

  override bindTools(): this {
    return this;
  }

  _generate(messages: BaseMessage[]): Promise<ChatResult> {
    const steps = Number(/^steps (\d+)/.exec(messages.findLast(({ type }) => type === "human")?.text ?? "")?.[1] ?? 0);
    const page = messages.filter(({ type }) => type === "tool").length;
    const call = { id: `call-${page}`, name: "read_page", args: { page } };
    const message = page < steps ? new AIMessage({ content: "", tool_calls: [call] }) : new AIMessage(noise(500));
    return Promise.resolve({ generations: [{ text: message.text, message }] });
  }
}

const readPage = defineTool({
  name: "read_page",
  description: "Gives 2 kB of text",
  kind: "read",
  input: z.object({ page: z.int() }),
  output: z.object({ text: z.string() }),
  run: () => ({ text: noise(2_000) }),
});

const talker = { description: "Talks", model: new CountingModel({}), tools: [readPage] };
const MAX_STEPS = 1_000;

/** Delegates the rest of a text such as "4 100" to as many children as its first number says. */
async function branch(ctx: AgentContext): Promise<string> {
  const [width, ...rest] = ctx.text.split(" ");
  const delegate = (_: unknown, place: number) =>
    ctx.delegate(rest.length > 0 ? "branch" : "leaf", rest.join(" ") || "go", { key: String(place) });
  const results = await Promise.all(Array.from({ length: Number(width) }, delegate));
  const failure = results.find(({ state }) => state !== "completed");
  if (failure) throw new Error(JSON.stringify(failure.error));
  return "done";
}

/** Maps `napper` over as many items as its text says. */
async function mapper(ctx: AgentContext): Promise<string> {
  const requests = Array.from({ length: Number(ctx.text) }, (_, place) => `item ${place}`);
  const results = await ctx.map("napper", requests);
  const wrong = results.find(({ text }, place) => text !== requests[place]);
  if (wrong) throw new Error(JSON.stringify(wrong));
  return "done";
}

export default defineConfig({
  agents: [
    defineAgent({ name: "echo", description: "Echoes", run: ({ text }) => text }),
    defineAgent({
      ...talker,
      name: "instructed",
      instructions: "Answer.",
      maxSteps: MAX_STEPS,
      maxToolCalls: MAX_STEPS,
    }),
    defineAgent({ ...talker, name: "function", run: async (ctx) => (await ctx.model.invoke(ctx.messages)).text }),
    defineAgent({
      ...talker,
      name: "graph",
      graph: ({ model, tools }) => createAgent({ model, tools }),
      maxSteps: MAX_STEPS,
    }),
    defineAgent({ name: "branch", description: "Delegates", delegates: ["branch", "leaf"], run: branch }),
    defineAgent({ name: "mapper", description: "Maps", delegates: ["napper"], run: mapper }),
    defineAgent({
      name: "napper",
      description: "Sleeps, and then echoes",
      run: (ctx) => ctx.sleep("nap", 500).then(() => ctx.text),
    }),
    defineAgent({
      name: "leaf",
      description: "Streams a few words",
      async run(ctx) {
        for (const word of ["one ", "two ", "three"]) {
          ctx.write(word);
          await sleep(110);
        }
      },
    }),
    defineAgent({
      name: "heavy",
      description: "Gives its file back, with the longest answer that it may",
      run(ctx) {
        ctx.artifact({ name: "copy", file: ctx.files?.[0] });
        return noise(4_000_000);
      },
    }),
  ],
});
