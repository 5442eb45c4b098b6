import {
  AIMessage,
  HumanMessage,
  mapStoredMessageToChatMessage,
  SystemMessage,
  ToolMessage,
} from "@langchain/core/messages";
import { createAgent } from "langchain";
import { afterAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { serviceNames, startScriptedServices } from "../support/scripted-services.ts";
import { double, hostedModel, streamed } from "./hosted-model.ts";

const { services, stop } = await startScriptedServices();
afterAll(stop);

const doubling = (n: number) => ({ name: "double", arguments: { n } });
const resultsOf = (reply) => Promise.all(reply.tool_calls.map((call) => double.invoke(call)));
const stored = ({ content, tool_calls, additional_kwargs, response_metadata }) =>
  mapStoredMessageToChatMessage(
    JSON.parse(JSON.stringify(new AIMessage({ content, tool_calls, additional_kwargs, response_metadata }).toDict())),
  );
const failureOf = (reply: Promise<unknown>) => reply.then(undefined, (error) => error.stopped ?? error);
const PIXEL = "iVBORw0KGgo=";
const PDF = "JVBERi0xLjQ=";

/** What each service wants back with a reply in which the model reasoned and then called a tool. */
const OWN_FIELDS = {
  "OpenAI's Responses API": /"encrypted_content":"encrypted-/,
  "OpenAI's chat completions": /"reasoning_content":"Use the tool."/,
  "Azure OpenAI": /"encrypted_content":"encrypted-/,
  Anthropic: /"thinking":"Use the tool.","signature":/,
  Gemini: /"thoughtSignature":"signed-/,
  "Gemini's compatible address": /"extra_content":\{"google":\{"thought_signature":"signed-/,
  DeepSeek: /"reasoning_content":"Use the tool."/,
  Qwen: /"reasoning_content":"Use the tool."/,
  OpenRouter: /"reasoning_details":\[\{[^}]*"text":"Use the tool.",[^}]*"signature":"\w+"\}\]/,
  Mistral: /"thinking":\[\{"type":"text","text":"Use the tool."/,
  vLLM: /"reasoning":"Use the tool."/,
  Ollama: /"role":"assistant","content":"On it"/,
};

describe.each(serviceNames)("%s", (name) => {
  const service = services[name];
  const hosted = (options = {}) => hostedModel({ model: { ...service.model, ...options } });
  const lastBody = () => JSON.stringify(service.requests.at(-1).body);

  test("gets its own fields back from a stored reply, and its reasoning is a thought", async () => {
    service.script([{ reasoning: "Use the tool.", text: "On it", calls: [doubling(2), doubling(3)] }, "4 and 6"]);
    const { withTools, thoughts } = hosted({ temperature: 0.7, maxTokens: 500 });
    const question = [new SystemMessage("Be brief."), new HumanMessage("Double 2 and 3")];
    const { reply } = await streamed(withTools, question);
    expect(reply).toMatchObject({ content: "On it", tool_calls: [{ args: { n: 2 } }, { args: { n: 3 } }] });
    expect(thoughts.at(-1)).toBe("Use the tool.");

    const sent = service.requests.length;
    expect((await withTools.invoke([...question, stored(reply), ...(await resultsOf(reply))])).text).toBe("4 and 6");
    expect(service.requests.slice(sent)).toMatchObject([{ results: ["4", "6"] }]);
    expect(lastBody()).toMatch(OWN_FIELDS[name]);
  });

  test("takes over a round that any other service began, and is sent none of that one's fields", async () => {
    const { withTools } = hosted();
    for (const other of serviceNames.filter((each) => each !== name)) {
      services[other].script([{ reasoning: "A private thought.", calls: [doubling(2)] }]);
      const reply = await hostedModel({ model: services[other].model }).withTools.invoke("Double 2");
      service.script(["4"]);
      const history = [new HumanMessage("Double 2"), reply, ...(await resultsOf(reply))];
      expect((await withTools.invoke(history)).text).toBe("4");
      expect(lastBody()).not.toMatch(/private thought|signed-|encrypted-/);
    }
  });

  test("takes a transcript with odd ids, blank text and broken turns", async () => {
    const id = `functions.double:${"0".repeat(40)}`;
    service.script(["Fine"]);
    const reply = await hosted().withTools.invoke([
      new AIMessage("Welcome"),
      new HumanMessage(""),
      new HumanMessage("Double 2"),
      new AIMessage({ content: " ", tool_calls: [{ id, name: "double", args: { n: 2 } }] }),
      new ToolMessage({ tool_call_id: id, content: "" }),
      new SystemMessage("Be brief."),
      new HumanMessage({ content: "Well?", name: "ann" }),
      new AIMessage("It is"),
    ]);
    expect(reply.text).toBe("Fine");
  });

  test("is sent an image with no text, a PDF, and a tool's image", async () => {
    const calls = ["a", "b"].map((letter) => ({ id: letter.repeat(9), name: "double", args: { n: 1 } }));
    service.script(["Seen"]);
    await hosted().withTools.invoke([
      new HumanMessage({
        content: [
          { type: "text", text: "" },
          { type: "image", mimeType: "image/png", data: PIXEL },
          { type: "file", mimeType: "application/pdf", data: PDF, metadata: { filename: "bill.pdf" } },
        ],
      }),
      new AIMessage({ content: "", tool_calls: calls }),
      new ToolMessage({
        tool_call_id: calls[0].id,
        content: [{ type: "image", mimeType: "image/jpeg", data: "/9j/4AAQ" }],
      }),
      new ToolMessage({ tool_call_id: calls[1].id, content: "2" }),
    ]);
    for (const data of [PIXEL, PDF, "/9j/4AAQ"]) expect(lastBody().split(data)).toHaveLength(2);
  });

  test("gives structured output, and corrects it once", async () => {
    const verdict = (score: unknown) => ({ reasoning: "Hm.", calls: [{ name: "verdict", arguments: { score } }] });
    const { model, replies } = hosted();
    for (const schema of [
      z.object({ score: z.number() }),
      z.object({ score: z.number(), note: z.string().optional() }),
    ]) {
      service.script([verdict("high"), verdict(9)]);
      expect(await model.withStructuredOutput(schema, { name: "verdict" }).invoke("Judge this")).toEqual({ score: 9 });
    }
    expect(replies).toHaveLength(4);
  });

  test("makes the calls that createAgent forces for its response format", async () => {
    service.script(({ results, tools }) => ({
      reasoning: "Next.",
      calls: [results.length === 0 ? doubling(2) : { name: tools.at(-1), arguments: { total: 4 } }],
    }));
    const agent = createAgent({
      model: hosted().model,
      tools: [double],
      responseFormat: z.object({ total: z.number() }),
    });
    expect((await agent.invoke({ messages: "Double 2" })).structuredResponse).toEqual({ total: 4 });
    expect(service.refusals().join()).not.toMatch(/signature/);
  });

  test("is shown a tool whose schema is a union", async () => {
    const branch = (by: string) => ({
      type: "object",
      properties: { by: { const: by }, [by]: { type: "string" } },
      required: ["by", by],
    });
    const find = {
      type: "function",
      function: { name: "find", parameters: { anyOf: [branch("email"), branch("phone")] } },
    };
    service.script([{ calls: [{ name: "find", arguments: { by: "phone", phone: "12" } }] }]);
    const reply = await hosted().model.bindTools([find]).invoke("Find 12");
    expect(reply.tool_calls).toMatchObject([{ args: { by: "phone", phone: "12" } }]);
    expect(lastBody()).toContain(String.raw`(by=\"email\", email) or (by=\"phone\", phone)`);
  });

  test("passes on the digits of a long number", async () => {
    service.script([{ calls: [{ name: "double", arguments: '{"n":1234567890123456789}' }] }]);
    expect((await hosted().withTools.invoke("Go")).tool_calls).toMatchObject([{ args: { n: "1234567890123456789" } }]);
  });

  test("fails a filtered reply as model_refused, and counts its tokens", async () => {
    service.script([{ text: "First you", calls: [doubling(2)], filtered: true }]);
    const { withTools, replies } = hosted();
    expect(await failureOf(withTools.invoke("Go"))).toMatchObject({ name: "TaskError", code: "model_refused" });
    expect(replies).toMatchObject([{ outputTokens: 7 }]);
  });

  test.each(["end", "destroy", "error"] as const)("has an outage when its stream is cut by %s", async (cut) => {
    service.script([{ text: "The total is 1", cut }]);
    expect(await failureOf(hosted().model.invoke("Go"))).toMatchObject({ name: "Outage", code: "model_unavailable" });
  });

  test("has its own words in an error", async () => {
    service.script([{ error: { status: 400, message: "No such option" } }]);
    const failure = await failureOf(hosted().model.invoke("Go"));
    expect(failure).toMatchObject({ code: "model_request", message: expect.stringMatching(/: No such option$/) });
  });
});

test.each([
  "OpenAI's Responses API",
  "OpenAI's chat completions",
  "Anthropic",
  "Gemini",
  "Gemini's compatible address",
  "DeepSeek",
] as const)("%s has its cached and reasoning tokens counted within the totals", async (name) => {
  services[name].script([{ text: "Hi", tokens: { cached: 6, reasoning: 4 } }]);
  const { model, replies } = hostedModel({ model: services[name].model });
  await model.invoke("Hello");
  expect(replies).toEqual([
    { inputTokens: 11, outputTokens: 7, cachedTokens: 6, cacheWriteTokens: 0, reasoningTokens: 4 },
  ]);
});

describe.each(["OpenAI's Responses API", "OpenRouter", "Anthropic", "Gemini"] as const)(
  "the connection to %s",
  (name) => {
    const service = services[name];

    test("is kept open by signs of life, for longer than the timeout", async () => {
      service.script([{ text: "At last", pings: { count: 25, everyMs: 50 } }]);
      const { model } = hostedModel({ model: { ...service.model, timeoutMs: 1000 } });
      expect((await model.invoke("Think hard")).text).toBe("At last");
    });

    test("carries `headers`, `extraBody` and the base URL's query", async () => {
      service.script(["Hi"]);
      const options = {
        baseUrl: `${service.url}/?api-version=1`,
        headers: { "x-team": "red", "x-unset": undefined },
        extraBody: { seed: 7 },
      };
      await hostedModel({ model: { ...service.model, ...options } }).model.invoke("Hello");
      const [{ path, headers, body }] = service.requests;
      expect(path).toMatch(/^(\/[\w.:-]+)+\?(alt=sse&)?api-version=1$/);
      expect([headers["x-team"], headers["x-unset"], body.seed]).toEqual(["red", undefined, 7]);
    });
  },
);
