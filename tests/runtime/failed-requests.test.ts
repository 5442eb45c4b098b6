import { randomUUID } from "node:crypto";
import { AIMessage } from "@langchain/core/messages";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createAgent } from "langchain";
import { afterAll, beforeEach, describe, expect, it } from "vitest";
import type { NewTask } from "../../sdk/client/index.ts";
import { defineAgent, TaskError } from "../../sdk/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const model = await startScriptedOpenAi([]);
const onModel = { description: "Chats", model: { name: "openai:m", baseUrl: model.url, apiKey: "k" } };
const fleet = await startTestFleet({
  agents: [
    defineAgent({ ...onModel, name: "instructed", instructions: "Chat." }),
    defineAgent({ ...onModel, name: "graph", graph: (kit) => createAgent({ model: kit.model }) }),
    defineAgent({ ...onModel, name: "function", run: async (ctx) => (await ctx.model.invoke(ctx.messages)).text }),
    defineAgent({
      ...onModel,
      name: "dangling",
      graph: (kit) =>
        new StateGraph(MessagesAnnotation)
          .addNode("node", async ({ messages }) => ({
            messages: [
              await kit.model.invoke(messages),
              new AIMessage({ content: "Bye", tool_calls: [{ id: "unanswered", name: "note", args: {} }] }),
            ],
          }))
          .addEdge(START, "node")
          .compile(),
    }),
    defineAgent({
      name: "picky",
      description: "Fails in its own words",
      run({ messages }) {
        if (messages.some(({ text }) => text.includes("Atlantis"))) throw new TaskError("No such city");
        return "Fine";
      },
    }),
  ],
});
afterAll(() => Promise.all([fleet.stop(), model.stop()]));

const lastPrompt = () => JSON.stringify(model.requests.at(-1)!.body.messages);
beforeEach(() =>
  model.script(() => {
    const prompt = lastPrompt();
    if (prompt.length > 20_000) return { error: { status: 400, message: "The context length was exceeded" } };
    if (prompt.includes("FILTERED")) return { text: "Half a", filtered: true };
    const [refused] = /FORBIDDEN|unanswered/.exec(prompt) ?? [];
    return refused ? { error: { status: 400, message: `${refused} is not allowed` } } : "Fine";
  }),
);

function conversationWith(agent: string) {
  const contextId = randomUUID();
  return (text: string, more: Partial<NewTask> = {}) =>
    fleet.client.submit({ agent, text, contextId, wait: true, ...more });
}

const LONG = "word ".repeat(10_000);
const image = { name: "cat.png", mediaType: "image/png", bytes: "aGk=" };
const document = { name: "long.txt", mediaType: "text/plain", bytes: Buffer.from(LONG).toString("base64") };

describe.each(["instructed", "graph", "function"])("after a request that the model refused: %s", (agent) => {
  it.each<[string, Partial<NewTask>]>([
    ["a long paste", { text: LONG }],
    ["words that a filter refuses", { text: "Say FORBIDDEN" }],
    ["a reply that a filter stops", { text: "Say FILTERED" }],
    ["data", { data: { FORBIDDEN: true } }],
    ["a long file", { files: [document] }],
  ])("the next one works, and knows the rest of the conversation: %s", async (_, request) => {
    const say = conversationWith(agent);
    await say("I am Ada");
    expect((await say("Look", request)).state).toBe("failed");
    for (const text of ["Hello?", "And now?"]) expect((await say(text)).text).toBe("Fine");
    expect(lastPrompt()).toMatch(/I am Ada.*left out.*Hello\?.*And now\?/);
  });
});

it("tells a model the start of a request that an agent failed, and why, but not its files", async () => {
  const say = conversationWith("instructed");
  await say("Weather in Atlantis", { agent: "picky", files: [image, document] });
  expect((await say("Why not?")).text).toBe("Fine");
  expect(lastPrompt()).toMatch(/Weather in Atlantis.*cat\.png, left out.*No such city/);
  await say(`Atlantis ${LONG}`, { agent: "picky" });
  expect((await say("Why not?")).text).toBe("Fine");
});

it("gets over a request whose harm it could not tell from its error", async () => {
  const say = conversationWith("picky");
  await say("Atlantis");
  await say("Oslo");
  expect((await say("Oslo")).text).toBe("Fine");
});

it("sends a model no call that a kept state left unanswered", async () => {
  const say = conversationWith("dangling");
  await say("One");
  expect((await say("Two")).state).toBe("completed");
});
