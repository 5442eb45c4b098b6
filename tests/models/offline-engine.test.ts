import { HumanMessage, ToolMessage } from "@langchain/core/messages";
import { createAgent } from "langchain";
import { expect, test } from "vitest";
import { z } from "zod";
import { double, hostedModel } from "./hosted-model.ts";

const examples = ["Double 4", "把4翻倍"];

test.each([
  ["What is love?", /offline engine.*did not understand.*\n- Double 4$/s],
  ["爱是什么？", /离线引擎.*没能理解.*\n- 把4翻倍$/s],
])("says what it is and what the agent can do, when asked %s", async (text, answer) => {
  const { model, replies } = hostedModel({ examples, offline: () => undefined }, { text });
  const reply = await model.invoke(text);
  expect(reply.text).toMatch(answer);
  expect(reply.usage_metadata).toBeUndefined();
  expect(replies).toEqual([]);
});

test("drives a graph by the agent's rules, which see only this request's results", async () => {
  const { model } = hostedModel({
    offline: ({ results }) =>
      results.length === 0
        ? { calls: [2, 5].map((n) => ({ tool: "double", arguments: { n } })) }
        : { answer: results.map((result) => result.ok && result.output).join() },
  });
  const agent = createAgent({ model, tools: [double] });
  const first = await agent.invoke({ messages: "Go" });
  const second = await agent.invoke({ messages: [...first.messages, new HumanMessage("Again")] });
  expect(second.messages).toHaveLength(10);
  expect(second.messages.at(-1).text).toBe("4,10");
});

test("sorts what has happened into answers, children and results", async () => {
  const child = { taskId: "child", agent: "notes", state: "completed", text: "Noted", artifacts: [], error: null };
  const moves = [
    { ask: "Which?" },
    { delegate: [{ agent: "notes", text: "Note" }] },
    { calls: [{ tool: "double", arguments: {} }] },
  ];
  const outcomes = [
    { artifact: { output: { text: "Four" } } },
    { artifact: { output: child } },
    { status: "error" as const },
  ];
  let seen;
  const { model } = hostedModel({
    offline(turn) {
      seen = turn;
      return moves.shift() ?? { handoff: "notes" };
    },
  });
  const asking = model.bindTools([{ name: "ask_user", schema: z.object({}) }]);
  const messages = [new HumanMessage("Go")];
  for (const outcome of outcomes) {
    const reply = await asking.invoke(messages);
    messages.push(reply, new ToolMessage({ tool_call_id: reply.tool_calls[0].id, content: "No n", ...outcome }));
  }
  expect((await asking.invoke(messages)).tool_calls).toMatchObject([{ name: "handoff", args: { agent: "notes" } }]);
  expect(seen).toMatchObject({
    offered: ["ask_user"],
    answers: [{ question: "Which?", answer: { text: "Four" } }],
    children: [child],
    results: [{ tool: "double", ok: false, error: "No n" }],
  });
});

test("gives structured output as a call to the tool that it was offered", async () => {
  const { model } = hostedModel({
    offline: ({ offered }) => ({ calls: [{ tool: offered[0], arguments: { score: 9 } }] }),
  });
  expect(await model.withStructuredOutput(z.object({ score: z.number() })).invoke("Judge")).toEqual({ score: 9 });
});
