import { AIMessage } from "@langchain/core/messages";
import { Annotation, entrypoint, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { serveGraphs } from "../serve-graphs.ts";

const Joke = Annotation.Root({ topic: Annotation<string>, joke: Annotation<string> });
const joking = (input?) =>
  new StateGraph({ stateSchema: Joke, input })
    .addNode("tell", ({ topic }) => ({ joke: topic === "long" ? "ha".repeat(600_000) : `A ${topic} walks in` }))
    .addEdge(START, "tell")
    .compile();

const Chat = Annotation.Root({ ...MessagesAnnotation.spec, language: Annotation<string> });
const chatting = () =>
  new StateGraph(Chat)
    .addNode("reply", ({ messages, language }) => ({
      messages: [new AIMessage(`${language}: ${messages.map(({ text }) => text).join(" | ")}`)],
    }))
    .addEdge(START, "reply")
    .compile();

const stock = { rooms: new Map([["twin", 3]]), floors: new Map([[1, new Set(["a"])]]), id: 2n ** 64n };
const counting = () =>
  new StateGraph(z.object({ hotel: z.string(), stock: z.any().optional(), isSure: z.boolean().optional() }))
    .addNode("count", (_state, { writer }) => (writer?.(stock), { stock, isSure: interrupt(stock.rooms) }))
    .addEdge(START, "count")
    .compile();

const rig = serveGraphs({
  counting: { graph: counting, exposesState: true, attempts: 3 },
  joke: { graph: () => joking(), exposesState: true },
  "one-field": { graph: () => joking(Annotation.Root({ topic: Joke.spec.topic })), exposesState: true },
  chat: { graph: chatting, exposesState: true },
  closed: chatting,
  functional: { graph: () => entrypoint("twice", (input: unknown) => [input, input]), exposesState: true },
});

describe("a graph that exposes its state", () => {
  it.each([
    ["joke", { data: { topic: "cat" } }],
    ["joke", { text: ' {"topic": "cat"}' }],
    ["one-field", { text: "cat" }],
  ])("%s takes %j as its input, and gives its output as data", async (agent, request) => {
    const { data, text } = await rig.run(agent, request);
    expect(data).toEqual({ topic: "cat", joke: "A cat walks in" });
    expect(JSON.parse(text!)).toEqual(data);
  });

  it.each([
    [{ text: "cat" }, "has no messages in its input"],
    [{ data: { topik: "cat" } }, 'has no input "topik"'],
  ])("refuses %j, and names its fields", async (request, problem) => {
    const { state, error } = await rig.run("joke", request);
    expect(state).toBe("rejected");
    expect(error?.message).toBe(`The graph of joke ${problem}. Send "data" with its fields: topic, joke`);
  });

  it("refuses a field of the wrong type at once", async () => {
    const { state, attempts, error } = await rig.run("counting", { data: { hotel: 5 } });
    expect({ state, attempts, code: error?.code }).toEqual({ state: "rejected", attempts: 1, code: "invalid_data" });
    expect(error?.message).toContain("data.hotel: ");
  });

  it("shows maps, sets and large integers in its progress, its question and its data", async () => {
    const shown = { rooms: { twin: 3 }, floors: [[1, ["a"]]], id: "18446744073709551616" };
    const { client } = rig.fleet;
    const asked = await client.submit({ agent: "counting", data: { hotel: "Ritz" }, wait: true });
    expect(JSON.parse(asked.text!)).toEqual(shown.rooms);
    await client.answer(asked.id, { data: false });
    expect(await rig.outcome(asked.id)).toMatchObject({ progress: [shown], data: { stock: shown, isSure: false } });
  });

  it("attaches an output that is too large for data", async () => {
    const { state, artifacts } = await rig.run("joke", { data: { topic: "long" } });
    expect(state).toBe("completed");
    expect(artifacts.map(({ name, data }) => [name, data.joke.length])).toEqual([["state", 1_200_000]]);
  });

  it("takes fields beside the text, and tells the model the rest", async () => {
    const { text, data } = await rig.run("chat", { text: "Hi", data: { language: "de", order: 7 } });
    expect({ text, data }).toEqual({ text: 'de: Hi\n\n{"order":7}', data: { language: "de" } });
  });

  it("takes messages as LangGraph's own clients send them", async () => {
    const { text } = await rig.run("chat", { data: { language: "de", messages: [{ role: "user", content: "Hi" }] } });
    expect(text).toBe("de: Hi");
  });

  it("gives an entrypoint the data, or else the text", async () => {
    expect((await rig.run("functional", { data: { n: 1 } })).data).toEqual([{ n: 1 }, { n: 1 }]);
    expect((await rig.run("functional", { text: "Hi" })).data).toEqual(["Hi", "Hi"]);
  });
});

it("lets no caller set or read the state of any other graph", async () => {
  const { text, data } = await rig.run("closed", { text: "Hi", data: { language: "de" } });
  expect({ text, data }).toEqual({ text: 'undefined: Hi\n\n{"language":"de"}', data: undefined });
});
