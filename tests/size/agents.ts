import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import {
  Annotation,
  MessagesAnnotation,
  MessagesDeltaValue,
  START,
  StateGraph,
  StateSchema,
} from "@langchain/langgraph";
import { createAgent } from "langchain";
import { z } from "zod";
import { defineAgent, defineTool, type Agent } from "../../sdk/index.ts";
import { words } from "./meter.ts";

const page = defineTool({
  name: "page",
  description: "Reads a page",
  kind: "read",
  input: z.object({ number: z.int() }),
  output: z.object({ text: z.string() }),
  run: async () => ({ text: words(2_000) }),
});

/** To "read 5" it reads five pages, one after the other. Its answer begins with how many messages it was sent. */
class Reader extends BaseChatModel {
  _llmType() {
    return "reader";
  }

  override bindTools() {
    return this;
  }

  async _generate(messages: BaseMessage[]) {
    const requestAt = messages.findLastIndex(({ type }) => type === "human");
    const wanted = Number(/^read (\d+)$/.exec(messages[requestAt]!.text)?.[1] ?? 0);
    const number = (messages.length - requestAt - 1) / 2;
    const text = number < wanted ? "" : `${messages.length} ${words(500)}`;
    const tool_calls = number < wanted ? [{ id: `call${number}`, name: "page", args: { number } }] : [];
    return { generations: [{ text, message: new AIMessage({ content: text, tool_calls }) }] };
  }
}

const model = new Reader({});
const reply = ({ messages }: { messages: BaseMessage[] }) => ({
  messages: [new AIMessage(`${messages.length} ${words(500)}`)],
});
const chat = () => new StateGraph(MessagesAnnotation).addNode("reply", reply).addEdge(START, "reply").compile();

const Notebook = Annotation.Root({
  said: Annotation<string>,
  text: Annotation<string | undefined>,
  lists: Annotation<{ oldestFirst: string[]; newestFirst: { said: string }[] } | undefined>,
  byNumber: Annotation<Record<string, string> | undefined>,
  seen: Annotation<Set<string> | undefined>,
});

const forms = {
  graph: { graph: chat },
  subgraph: {
    graph: () => new StateGraph(MessagesAnnotation).addNode("inner", chat()).addEdge(START, "inner").compile(),
  },
  delta: {
    graph: () =>
      new StateGraph(new StateSchema({ messages: MessagesDeltaValue }))
        .addNode("reply", reply)
        .addEdge(START, "reply")
        .compile(),
  },
  // No channel has a reducer, so each write holds the whole value too.
  notebook: {
    input: ({ text }) => ({ said: text }),
    output: ({ lists }: typeof Notebook.State) => `${lists?.oldestFirst.length} notes`,
    graph: () =>
      new StateGraph(Notebook)
        .addNode("note", ({ said, text = "", lists, byNumber = {}, seen = new Set() }) => ({
          text: `${text}${said}\n`,
          lists: {
            oldestFirst: [...(lists?.oldestFirst ?? []), said],
            newestFirst: [{ said }, ...(lists?.newestFirst ?? [])],
          },
          byNumber: { ...byNumber, [`note ${seen.size}`]: said },
          seen: new Set([...seen, said]),
        }))
        .addEdge(START, "note")
        .compile(),
  },
  "create-agent": { maxSteps: 500, graph: (kit) => createAgent({ model: kit.model, tools: kit.tools }) },
  "own-model": { maxSteps: 500, graph: ({ tools }) => createAgent({ model, tools }) },
  instructed: { maxSteps: 500, instructions: "Read what you are asked to." },
  function: { run: async (ctx) => (await ctx.model.invoke(ctx.messages)).text },
} satisfies Record<string, Partial<Agent>>;

export const growingAgents = Object.entries(forms).map(([name, form]) =>
  defineAgent({ name, description: name, model, tools: [page], ...form }),
);
