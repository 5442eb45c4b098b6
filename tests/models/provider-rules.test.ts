import { setTimeout as sleep } from "node:timers/promises";
import { ChatAnthropic } from "@langchain/anthropic";
import { AIMessage, HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { Agent, getGlobalDispatcher, setGlobalDispatcher } from "undici";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { embed } from "../../shared/knowledge/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { defaultApi } from "../../workers/agent/models/providers/openai/openai-provider.ts";
import { sendJson, startLocalServer } from "../analyst/local-server.ts";
import { startScriptedServices, type ServiceName } from "../support/scripted-services.ts";
import { double, hostedModel, streamed } from "./hosted-model.ts";

const { services, stop } = await startScriptedServices();
afterAll(stop);

/** A model on a scripted service, with the bodies that the service has been sent. */
function on(name: ServiceName, script, options = {}) {
  const service = services[name];
  service.script(script);
  const bodies = () => service.requests.map(({ body }) => body);
  return { ...service, ...hostedModel({ model: { ...service.model, ...options } }), bodies };
}
const failureOf = (reply: Promise<unknown>) => reply.then(undefined, (error) => error.stopped ?? error);
const doubling = { calls: [{ name: "double", arguments: { n: 2 } }] };
const roundOf = async (reply) => [new HumanMessage("Go"), reply, await double.invoke(reply.tool_calls[0])];
const Verdict = z.object({ score: z.number() });
const verdict = { calls: [{ name: "extract", arguments: { score: 9 } }] };

describe("OpenAI", () => {
  test.each([
    ["https://api.openai.com/v1", "responses"],
    ["https://eu.api.openai.com/v1/", "responses"],
    ["https://api.openai.com.example.org/v1", "chat"],
    ["http://localhost:11434/v1", "chat"],
  ])("at %s is called by %s", (address, api) => expect(defaultApi(address)).toBe(api));

  test("is asked to store nothing, and to leave a tool's optional fields optional", async () => {
    const { withTools, bodies } = on("OpenAI's Responses API", ["Hi"], {
      temperature: 0.7,
      maxTokens: 50,
      reasoning: "high",
    });
    await withTools.invoke("Go");
    expect(bodies()).toMatchObject([
      { store: false, max_output_tokens: 50, reasoning: { effort: "high" }, tools: [{ strict: false }] },
    ]);
  });

  test("behind another address is moved to the Responses API when it asks for that, once, at the price of a call", async () => {
    const { withTools, requests, paid } = on("OpenAI's chat completions", [doubling, "4"], {
      name: "openai:gpt-6-astra",
      api: undefined,
    });
    await withTools.invoke(await roundOf(await withTools.invoke("Go")));
    expect(requests.map(({ path }) => path)).toEqual(["/v1/chat/completions", "/v1/responses", "/v1/responses"]);
    expect(paid).toHaveLength(3);
  });

  test("behind a proxy with no Responses API calls tools without reasoning", async () => {
    const script = ({ path }) => (path.includes("responses") ? { error: { status: 404 } } : doubling);
    const { withTools, bodies } = on("OpenAI's chat completions", script, { api: undefined });
    expect((await withTools.invoke("Go")).tool_calls).toHaveLength(1);
    expect(bodies().at(-1).reasoning_effort).toBe("none");
  });

  test("keeps the API and the effort that an agent chose, and says why it cannot", async () => {
    const { withTools, requests } = on("OpenAI's chat completions", [], { reasoning: "high" });
    expect(await failureOf(withTools.invoke("Go"))).toMatchObject({
      code: "model_request",
      message: expect.stringContaining("use /v1/responses"),
    });
    expect(requests).toHaveLength(1);
  });

  test.each(["OpenAI's Responses API", "Azure OpenAI"] as const)(
    "as %s has a reply cut at a stop sequence that it does not take",
    async (name) => {
      const { model, replies } = on(name, [{ text: ["One E", "gg. EN", "D Two"] }], { temperature: 0.2, maxTokens: 9 });
      expect((await model.invoke("Go", { stop: ["END"] })).text).toBe("One Egg. ");
      expect(replies).toMatchObject([{ outputTokens: 7 }]);
    },
  );

  test("has a refusal in the error, and not in the answer", async () => {
    const { model } = on("OpenAI's chat completions", [{ deltas: [{ refusal: "I cannot " }, { refusal: "help." }] }]);
    expect(await failureOf(model.invoke("Go"))).toMatchObject({
      code: "model_refused",
      message: expect.stringMatching(/I cannot help\.$/),
    });
  });

  test("makes no call of a reply that reached max_output_tokens", async () => {
    const { withTools } = on("OpenAI's Responses API", [{ ...doubling, finishReason: "max_output_tokens" }]);
    expect(await withTools.invoke("Go")).toMatchObject({ tool_calls: [], invalid_tool_calls: [{ name: "double" }] });
  });

  test("goes on without encrypted reasoning that it can no longer read, and is not sent it again", async () => {
    const { withTools, refusals } = on("OpenAI's Responses API", [
      { ...doubling, reasoning: "" },
      { text: "4", reasoning: "" },
      "Bye",
    ]);
    const reply = await withTools.invoke("Go");
    reply.additional_kwargs.parts[0].options.openai.reasoningEncryptedContent = "under another key";
    const round = await roundOf(reply);
    const answer = await withTools.invoke(round);
    expect((await withTools.invoke([...round, answer, new HumanMessage("Thanks")])).text).toBe("Bye");
    expect(refusals()).toHaveLength(1);
  });

  test("under one name at two addresses is two models", async () => {
    const first = await on("OpenAI's Responses API", [{ ...doubling, reasoning: "" }]).withTools.invoke("Go");
    const { withTools, bodies } = on("Azure OpenAI", ["4"], { name: "openai:gpt-6-astra", api: "responses" });
    await withTools.invoke(await roundOf(first));
    expect(JSON.stringify(bodies())).not.toContain("encrypted-");
  });

  test("on Azure takes its key as a header, which is masked", async () => {
    const script = [{ error: { status: 401, message: "Bad key 0123456789" } }];
    const { model, requests } = on("Azure OpenAI", script, { headers: { "api-key": "0123456789" } });
    expect((await failureOf(model.invoke("Go"))).message).toMatch(/Bad key \[key\]$/);
    expect(requests[0].headers.authorization).toBeUndefined();
  });
});

describe("Anthropic", () => {
  test.each([
    ["claude-haiku-4-5", { temperature: 0.7 }, { max_tokens: 64_000, temperature: 0.7 }],
    ["claude-opus-5-5", { temperature: 0.7 }, { max_tokens: 128_000 }],
    ["claude-opus-5-5", { reasoning: "high" }, { thinking: { type: "adaptive" }, output_config: { effort: "high" } }],
    [
      "claude-haiku-4-5-20251001",
      { reasoning: "low", maxTokens: 100 },
      { thinking: { budget_tokens: 2048 }, max_tokens: 2148 },
    ],
  ])("%s with %j is sent %j", async (name, options, sent) => {
    const { model, bodies } = on("Anthropic", ["Hi"], { name: `anthropic:${name}`, ...options });
    await model.invoke("Go");
    expect(bodies()).toMatchObject([sent]);
  });

  test("has its cache marked at the system prompt, at the end, and where the last call ended", async () => {
    const { withTools, bodies, replies, requests } = on("Anthropic", [{ ...doubling, tokens: { cacheWrite: 8 } }, "4"]);
    await withTools.invoke(await roundOf(await withTools.invoke("Go")));
    const { system, messages } = bodies()[1];
    const marks = [system, ...messages.map(({ content }) => content)].map(
      (blocks) => blocks.at(-1).cache_control?.type,
    );
    expect(marks).toEqual(["ephemeral", "ephemeral", undefined, "ephemeral"]);
    expect(replies[0]).toMatchObject({ inputTokens: 11, cacheWriteTokens: 8 });
    expect(requests[0].path).toBe("/v1/messages");
  });

  test("gets back a thinking block that has no text", async () => {
    const { withTools, bodies } = on("Anthropic", [{ ...doubling, reasoning: "" }, "4"]);
    await withTools.invoke(await roundOf(await withTools.invoke("Go")));
    expect(bodies()[1].messages[1].content).toMatchObject([{ type: "thinking", thinking: "" }, { type: "tool_use" }]);
  });

  test("goes on from a round that 0.1.0 stored", async () => {
    const { withTools, refusals } = on("Anthropic", ["4"]);
    const reply = new AIMessage({
      content: "",
      tool_calls: [{ type: "tool_call", id: "toolu_01", name: "double", args: { n: 2 } }],
      additional_kwargs: {
        stop_reason: "tool_use",
        reasoning_blocks: [{ type: "thinking", thinking: "Old.", signature: "old" }],
      },
      response_metadata: { model_name: "anthropic:claude-sonnet-5-5" },
    });
    expect([(await withTools.invoke(await roundOf(reply))).text, refusals()]).toEqual(["4", []]);
  });

  test("has a reply that ran past its window discarded", async () => {
    const { withTools } = on("Anthropic", () => ({ ...doubling, finishReason: "model_context_window_exceeded" }));
    expect(await failureOf(withTools.invoke("Go"))).toMatchObject({ code: "prompt_too_long" });
  });

  test("as a user's own model is asked for a call that it will not be forced to make, and has a refusal failed", async () => {
    const { url } = on("Anthropic", [verdict, { text: "First you", filtered: true }]);
    const { model } = hostedModel({
      model: new ChatAnthropic({ model: "claude-opus-5-5", apiKey: "key", anthropicApiUrl: url }),
    });
    expect(await model.withStructuredOutput(Verdict).invoke("Judge")).toEqual({ score: 9 });
    expect(await failureOf(model.invoke("Go"))).toMatchObject({ code: "model_refused" });
  });
});

describe("Gemini", () => {
  test("is the fleet's model by its own settings", async () => {
    const { url, requests } = on("Gemini", ["Hi"]);
    const { model: settings } = readSettings({
      TASKFLEET_MODEL: "google:gemini-3.8-flash",
      GEMINI_API_KEY: "key",
      GEMINI_BASE_URL: url,
    });
    await hostedModel({ model: { reasoning: "low" } }, { settings }).model.invoke("Go");
    expect(requests).toMatchObject([
      {
        path: "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
        headers: { "x-goog-api-key": "key" },
        body: { generationConfig: { thinkingConfig: { thinkingLevel: "low" } } },
      },
    ]);
  });

  test("has its embeddings read, which leave out an index of 0", async () => {
    const endpoint = await startLocalServer((_, response) =>
      sendJson(response, { data: [{ index: 1, embedding: [2] }, { embedding: [1] }] }),
    );
    onTestFinished(() => endpoint.stop());
    expect(
      await embed({ model: "gemini-embedding-001", baseUrl: `${endpoint.url}/v1beta/openai/`, apiKey: "key" }, [
        "a",
        "b",
      ]),
    ).toEqual([[1], [2]]);
    expect(endpoint.requests[0].url).toBe("/v1beta/openai/embeddings");
  });
});

describe("a required call", () => {
  test.each([
    ["OpenAI's Responses API", ["schema"]],
    ["Anthropic", ["schema"]],
    ["Gemini", ["schema"]],
    ["vLLM", ["forced"]],
    ["Qwen", ["forced", "schema"]],
    ["DeepSeek", ["forced", "schema", "asked"]],
  ] as const)(
    "for structured output from %s goes by %j, each paid for, and next time by the last",
    async (name, ways) => {
      const { model, requests, paid } = on(name, () => verdict);
      for (const _ of [1, 2]) expect(await model.withStructuredOutput(Verdict).invoke("Judge")).toEqual({ score: 9 });
      const used = requests.map(({ schema, body }) => (schema ? "schema" : body.tool_choice ? "forced" : "asked"));
      expect(used).toEqual([...ways, ways.at(-1)]);
      expect(paid).toHaveLength(used.length);
    },
  );

  test("is forced when a schema is refused", async () => {
    const script = ({ schema }) =>
      schema ? { error: { status: 400, message: "Invalid schema for response_format" } } : verdict;
    const { model, bodies } = on("OpenAI's Responses API", script);
    expect(await model.withStructuredOutput(Verdict).invoke("Judge")).toEqual({ score: 9 });
    expect(bodies()[1].tool_choice).toBe("required");
  });

  test("that a model only talks about is asked for again, and none of that talk is shown", async () => {
    const { model, paid } = on("Anthropic", ["It is 4.", doubling]);
    const { pieces, reply } = await streamed(model.bindTools([double], { tool_choice: "double" }), "Go");
    expect([pieces, reply.tool_calls]).toMatchObject([[], [{ args: { n: 2 } }]]);
    expect(paid).toHaveLength(2);
  });

  test("that is never made is a failure, and not an answer", async () => {
    const { model, requests } = on("Anthropic", () => "It is 4.");
    const failure = await failureOf(model.bindTools([double], { tool_choice: "any" }).invoke("Go"));
    expect([failure.code, requests.length]).toEqual(["model_request", 2]);
  });

  test("that was asked for leaves Claude's thinking valid", async () => {
    const { model, withTools, bodies } = on("Anthropic", [{ ...doubling, reasoning: "Call it." }, "4"]);
    await withTools.invoke(await roundOf(await model.bindTools([double], { tool_choice: "any" }).invoke("Go")));
    expect(bodies()).toMatchObject([{}, { messages: [{}, { content: [{ thinking: "Call it." }, {}] }, {}] }]);
  });
});

describe("compatible services", () => {
  const history = [
    new HumanMessage("Hello"),
    new AIMessage("Hi"),
    new HumanMessage("Go"),
    new AIMessage({ content: "", tool_calls: [{ id: "toolu_01", name: "double", args: { n: 2 } }] }),
    new ToolMessage({ tool_call_id: "toolu_01", content: "4" }),
  ];

  test.each(["DeepSeek", "Gemini's compatible address", "Mistral"] as const)(
    "%s takes another's turns at once under its own name, and after one refusal under any other",
    async (name) => {
      for (const [options, refused] of [
        [{}, 0],
        [{ name: "openai:house-model" }, 1],
      ] as const) {
        const { withTools, refusals } = on(name, ["4", "4"], options);
        await withTools.invoke(history);
        await withTools.invoke(history);
        expect(refusals()).toHaveLength(refused);
      }
    },
  );

  test("get back the reasoning of a reply that 0.1.0 stored", async () => {
    const { withTools, bodies } = on("DeepSeek", ["4"]);
    const fields = {
      additional_kwargs: { reasoning_content: "Old." },
      response_metadata: { model_name: "openai:deepseek-reasoner" },
    };
    await withTools.invoke([
      history[2],
      new AIMessage({ content: "", tool_calls: history[3].tool_calls, ...fields }),
      history[4],
    ]);
    expect(bodies()[0].messages[2].reasoning_content).toBe("Old.");
  });

  test("do not lose an option over a refusal that was for something else", async () => {
    const error = { status: 400, message: "The temperature sensor tool has a bad name" };
    const { model, bodies } = on("vLLM", [{ error }, { error }, "Hi"], { temperature: 0.2 });
    expect((await failureOf(model.invoke("Go"))).code).toBe("model_request");
    await model.invoke("Go");
    expect(bodies().map(({ temperature }) => temperature)).toEqual([0.2, undefined, 0.2]);
  });

  test("have `extraBody` merged in, and a null removes a field", async () => {
    const extraBody = { stream_options: { continuous_usage_stats: true }, max_tokens: null };
    const { model, bodies } = on("vLLM", ["Hi"], { extraBody, maxTokens: 5, reasoning: "low" });
    await model.invoke("Go");
    expect(bodies()[0]).toMatchObject({
      stream_options: { include_usage: true, continuous_usage_stats: true },
      reasoning_effort: "low",
    });
    expect(bodies()[0]).not.toHaveProperty("max_tokens");
  });

  test.each([
    ["\n<think>Hm.</think>\n\nYes", "Yes", ["Hm."]],
    ["<think>Cut off at </thi", "", ["Cut off at </thi"]],
    ["Write <think>x</think>", "Write <think>x</think>", []],
    ["<thin", "<thin", []],
  ])("have %j read as the answer %j, however it is split", async (text, answer, thought) => {
    for (const pieces of [text, text.split("")]) {
      const { model, thoughts } = on("Ollama", [{ text: pieces }]);
      expect([(await model.invoke("Go")).text, thoughts]).toEqual([answer, thought]);
    }
  });

  test("Ollama's reply to a conversation that it cut is not shown, and one with fewer turns is asked for", async () => {
    const { model, bodies } = on("Ollama", ({ body }) => `Read ${body.messages.length} messages`);
    const turns = Array.from({ length: 20 }, () => [
      new HumanMessage("word ".repeat(400)),
      new AIMessage("Yes"),
    ]).flat();
    const { pieces } = await streamed(model, [...turns, new HumanMessage("Go")]);
    const [whole, fitted] = bodies().map(({ messages }) => messages.length);
    expect(fitted).toBeLessThan(whole / 2);
    expect(pieces).toEqual([`Read ${fitted} messages`]);
  });

  test("Ollama's silent cut of one long message is a failure", async () => {
    const { withTools } = on("Ollama", () => doubling);
    const failure = await failureOf(
      withTools.invoke([new SystemMessage("Read it."), new HumanMessage("word ".repeat(6000))]),
    );
    expect(failure).toMatchObject({
      code: "prompt_too_long",
      message: expect.stringContaining("OLLAMA_CONTEXT_LENGTH"),
    });
  });
});

describe("errors", () => {
  const spent = "You exceeded your current quota, please check your plan and billing details.";
  test.each([
    [
      "Qwen",
      {
        status: 429,
        code: "insufficient_quota",
        message: "Allocated quota exceeded, please increase your quota limit.",
      },
      { code: "model_rate_limited" },
    ],
    [
      "Qwen",
      {
        status: 429,
        code: "insufficient_quota",
        message: `${spent} See https://help.aliyun.com/zh/model-studio/error-code#token-limit`,
      },
      { code: "model_rate_limited" },
    ],
    [
      "Qwen",
      { status: 429, code: "insufficient_quota", message: "Free allocated quota exceeded." },
      { code: "model_quota" },
    ],
    ["Qwen", { status: 400, code: "data_inspection_failed" }, { code: "model_refused" }],
    [
      "OpenAI's Responses API",
      { status: 429, code: "project_spend_limit_exceeded", type: "insufficient_quota" },
      { code: "model_quota" },
    ],
    [
      "OpenAI's Responses API",
      { status: 429, headers: { "retry-after-ms": "1500", "retry-after": "2" } },
      { retryAfterMs: 1500 },
    ],
    ["OpenAI's chat completions", { status: 409 }, { name: "Outage", code: "model_unavailable" }],
    ["Azure OpenAI", { status: 400, code: "content_filter" }, { code: "model_refused" }],
    [
      "Gemini",
      { status: 429, message: spent, details: [{ retryDelay: "31s" }] },
      { code: "model_rate_limited", retryAfterMs: 31_000 },
    ],
    ["Gemini's compatible address", { status: 400, details: [{ reason: "API_KEY_INVALID" }] }, { code: "model_auth" }],
    [
      "Gemini",
      { status: 400, message: "The input token count (9) exceeds the maximum number of tokens allowed (8)." },
      { code: "prompt_too_long" },
    ],
  ] as const)("%s's %j is %j", async (name, error, failure) => {
    expect(await failureOf(on(name, () => ({ error })).model.invoke("Go"))).toMatchObject(failure);
  });

  test("Node's own limit on the wait for headers does not cut a wait that `timeoutMs` allows", async () => {
    // Node's limit is 300 s. This one is kept by a timer that ticks every half second.
    const before = getGlobalDispatcher();
    setGlobalDispatcher(new Agent({ headersTimeout: 1 }));
    onTestFinished(() => setGlobalDispatcher(before));
    const { model, url, requests } = on("vLLM", async () => (await cutOff, await sleep(600), "At last"));
    const reply = model.invoke("Go");
    const body = JSON.stringify({ model: "served", messages: [] });
    const cutOff = fetch(`${url}/chat/completions`, { method: "POST", body }).catch((error) => error.cause.code);
    expect([await cutOff, (await reply).text, requests.length]).toEqual(["UND_ERR_HEADERS_TIMEOUT", "At last", 2]);
  });
});
