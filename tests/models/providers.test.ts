import { ChatAnthropic } from "@langchain/anthropic";
import { HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent } from "langchain";
import { afterAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { FLEET_MODEL_NAME } from "../../workers/agent/models/fleet-model.ts";
import { scriptedSignature, startScriptedAnthropic } from "../support/scripted-anthropic.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { double, hostedModel, streamed } from "./hosted-model.ts";

const openAi = await startScriptedOpenAi();
const anthropic = await startScriptedAnthropic();
afterAll(() => Promise.all([openAi.stop(), anthropic.stop()]));

const ownOpenAi = { model: "scripted", apiKey: "key", configuration: { baseURL: openAi.url } };
const ownAnthropic = { model: "scripted", apiKey: "key", anthropicApiUrl: anthropic.url };
const doubling = (n: number) => ({ name: "double", arguments: { n } });

describe.each([
  ["openai:<name>", openAi, { name: "openai:scripted", baseUrl: openAi.url }],
  ["anthropic:<name>", anthropic, { name: "anthropic:scripted", baseUrl: anthropic.url }],
  ["a user's ChatOpenAI", openAi, new ChatOpenAI(ownOpenAi)],
  ["a user's ChatOpenAI that does not stream", openAi, new ChatOpenAI({ ...ownOpenAi, disableStreaming: true })],
  [
    "a user's ChatAnthropic that does not stream",
    anthropic,
    new ChatAnthropic({ ...ownAnthropic, disableStreaming: true }),
  ],
])("%s", (_, server, choice) => {
  test("answers a dated prompt, and reports its reasoning and tokens once", async () => {
    server.script([{ reasoning: "A greeting is due.", text: ["Good ", "day"] }]);
    const { model, thoughts, replies } = hostedModel({ model: choice });
    const reply = await model.invoke([new SystemMessage("Be brief."), new HumanMessage("Hello")]);
    expect(reply.content).toBe("Good day");
    expect(server.requests[0].system).toBe(
      "Be brief.\n\nToday is Wednesday, 2025-07-30, in the time zone Asia/Shanghai.",
    );
    expect(thoughts).toEqual(["A greeting is due."]);
    expect(replies).toMatchObject([{ inputTokens: 11, outputTokens: 7 }]);
  });

  test("runs parallel calls in createAgent, and shows a handler one run for each reply", async () => {
    server.script([{ calls: [doubling(2), doubling(5)] }, { text: ["4 and ", "10"] }]);
    const agent = createAgent({ model: hostedModel({ model: choice }).model, tools: [double], systemPrompt: "Add." });
    const runs = [];
    const tokens = [];
    const handler = {
      awaitHandlers: true,
      handleChatModelStart: ({ id }) => runs.push(id.at(-1)),
      handleLLMNewToken: (token) => tokens.push(token),
    };
    const { messages } = await agent.invoke({ messages: "Double 2 and 5" }, { callbacks: [handler] });
    expect(messages.at(-1).text).toBe("4 and 10");
    expect(server.requests[1].results).toEqual(["4", "10"]);
    expect(runs).toEqual([FLEET_MODEL_NAME, FLEET_MODEL_NAME]);
    expect(tokens.join("")).toBe("4 and 10");
  });

  test("streams through a ToolNode graph", async () => {
    server.script([{ calls: [doubling(21)] }, { text: ["It is ", "42"] }]);
    const { withTools } = hostedModel({ model: choice });
    const graph = new StateGraph(MessagesAnnotation)
      .addNode("model", async ({ messages }) => ({ messages: await withTools.invoke(messages) }))
      .addNode("tools", new ToolNode([double]))
      .addEdge(START, "model")
      .addConditionalEdges("model", toolsCondition, ["tools", END])
      .addEdge("tools", "model")
      .compile();
    let text = "";
    for await (const [message] of await graph.stream({ messages: "Double 21" }, { streamMode: "messages" })) {
      if (message.type === "ai") text += message.text;
    }
    expect(text).toBe("It is 42");
    expect(server.requests[1].results).toEqual(["42"]);
  });

  test("gives structured output, and tells the model once what it got wrong", async () => {
    const verdict = (score: unknown) => ({ calls: [{ name: "verdict", arguments: { score } }] });
    const schema = z.object({ score: z.number() });
    const judge = hostedModel({ model: choice }).model.withStructuredOutput(schema, { name: "verdict" });
    server.script([verdict("high"), verdict(9)]);
    expect(await judge.invoke("Judge this")).toEqual({ score: 9 });
    expect(server.requests[1].results[0]).toMatch(/score: .*expected number/);

    server.script(['```json\n{"score": 3}\n```']);
    expect(await judge.invoke("Judge this")).toEqual({ score: 3 });

    server.script(["No idea", "Still none"]);
    await expect(judge.invoke("Judge this")).rejects.toThrow(/no usable "verdict".*Still none/);
  });
});

describe.each([
  ["openai", openAi],
  ["anthropic", anthropic],
])("%s on the wire", (kind, server) => {
  const { model, withTools } = hostedModel({ model: { name: `${kind}:scripted`, baseUrl: server.url } });

  test("never yields half a character", async () => {
    server.script([{ text: ["北京 \ud83c", "\udf24", " 晴"] }]);
    expect((await streamed(model, "天气")).pieces).toEqual(["北京 ", "🌤", " 晴"]);
  });

  test.each(['{"n": 12', "{'n': 1}", "[1]", "twelve"])(
    "keeps the arguments %s from becoming a call",
    async (broken) => {
      server.script([{ calls: [{ name: "double", arguments: broken }, doubling(3)] }, "Sorry"]);
      const { reply } = await streamed(withTools, "Double 125");
      expect(reply.tool_calls).toMatchObject([{ args: { n: 3 } }]);
      expect(reply.invalid_tool_calls).toMatchObject([{ name: "double", args: expect.stringContaining(broken) }]);

      const ids = [reply.tool_calls[0].id, reply.invalid_tool_calls[0].id];
      const results = ids.map((id) => new ToolMessage({ tool_call_id: id, content: "Done" }));
      await withTools.invoke([new HumanMessage("Double 125"), reply, ...results]);
      const sent = server.requests[1].body.messages.find(({ role }) => role === "assistant");
      expect(sent.tool_calls ?? sent.content).toMatchObject(ids.map((id) => ({ id })));
    },
  );

  test("leaves an empty reply and a call with no result out of the next prompt", async () => {
    server.script([{}, { calls: [{ name: "double", arguments: "{" }] }, "Hello"]);
    const history = [new HumanMessage("One"), await withTools.invoke("One"), await withTools.invoke("One")];
    await withTools.invoke([...history, new HumanMessage("Two")]);
    expect(server.requests[2].body.messages.map(({ role }) => role)).not.toContain("assistant");
  });

  test("does not take a call cut by the token limit for one with no arguments", async () => {
    const calls = [{ name: "double", arguments: "" }];
    server.script([{ calls }, { calls, finishReason: kind === "openai" ? "length" : "max_tokens" }]);
    expect((await withTools.invoke("Go")).tool_calls).toMatchObject([{ args: {} }]);
    expect(await withTools.invoke("Go")).toMatchObject({ tool_calls: [], invalid_tool_calls: [{ name: "double" }] });
  });
});

test("Anthropic gets its signed thinking back, and another model does not", async () => {
  anthropic.script([{ reasoning: "Use the tool.", calls: [doubling(2)] }, "4"]);
  openAi.script(["4"]);
  const { withTools } = hostedModel({ model: { name: "anthropic:scripted", baseUrl: anthropic.url } });
  const reply = await withTools.invoke("Double 2");
  const history = [new HumanMessage("Double 2"), reply, await double.invoke(reply.tool_calls[0])];

  await withTools.invoke(history);
  expect(anthropic.requests[1].body.messages[1].content).toMatchObject([
    { type: "thinking", thinking: "Use the tool.", signature: expect.stringContaining(scriptedSignature) },
    { type: "tool_use", input: { n: 2 } },
  ]);
  await hostedModel({ model: { name: "openai:scripted", baseUrl: openAi.url } }).withTools.invoke(history);
  expect(JSON.stringify(openAi.requests[0].body)).not.toContain("Use the tool.");
});
