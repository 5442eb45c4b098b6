import { inspect } from "node:util";
import { FakeListChatModel } from "@langchain/core/utils/testing";
import { ChatOpenAI } from "@langchain/openai";
import { afterAll, describe, expect, test, vi } from "vitest";
import { startScriptedAnthropic } from "../support/scripted-anthropic.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { hostedModel, modelSettings } from "./hosted-model.ts";

const openAi = await startScriptedOpenAi();
const anthropic = await startScriptedAnthropic();
afterAll(() => Promise.all([openAi.stop(), anthropic.stop()]));

const apiKey = "my-secret-key";
const viaOpenAi = { name: "openai:scripted", baseUrl: openAi.url, apiKey };
const viaAnthropic = { name: "anthropic:scripted", baseUrl: anthropic.url, apiKey };
const stopOf = (fields: Parameters<typeof hostedModel>[0]) =>
  hostedModel(fields)
    .model.invoke("Hello")
    .then(undefined, (error) => error.stopped ?? error);

describe.each([
  ["openai", openAi, viaOpenAi],
  ["anthropic", anthropic, viaAnthropic],
])("%s", (_, server, model) => {
  test.each([
    [429, "Slow down, or upgrade at /settings/billing", "Outage", "model_rate_limited"],
    [500, "Something broke", "Outage", "model_unavailable"],
    [529, "Overloaded", "Outage", "model_unavailable"],
    [408, "Too slow", "Outage", "model_timeout"],
    [401, "Bad key", "TaskError", "model_auth"],
    [403, "Not in your region", "TaskError", "model_auth"],
    [404, "No such model", "TaskError", "model_not_found"],
    [402, "Pay first", "TaskError", "model_quota"],
    [429, "insufficient_quota", "TaskError", "model_quota"],
    [400, "Your credit balance is too low", "TaskError", "model_quota"],
    [400, "This model's maximum context length is 8192 tokens", "TaskError", "prompt_too_long"],
    [400, "prompt is too long: 300000 tokens", "TaskError", "prompt_too_long"],
    [422, "Unknown field", "TaskError", "model_request"],
  ])("%i %s stops the run after one request, as %s %s", async (status, message, name, code) => {
    server.script(() => ({ error: { status, message } }));
    expect(await stopOf({ model })).toMatchObject({ name, code, message: expect.stringContaining(message) });
    expect(server.requests).toHaveLength(1);
  });

  test("Retry-After sets the delay", async () => {
    server.script([{ error: { status: 429, headers: { "retry-after": "7" } } }]);
    expect(await stopOf({ model })).toMatchObject({ retryAfterMs: 7000 });
  });

  test("a key that the provider quotes is nowhere in the error", async () => {
    server.script([{ error: { status: 401, message: `Incorrect key ${apiKey}, or sk-abc***xyz` } }]);
    expect(inspect(await stopOf({ model }), { depth: 10 })).toMatch(
      /^(?!.*(my-secret|sk-abc)).*Incorrect key \[key\]/s,
    );
  });

  test.each(["end", "destroy", "error"] as const)("a stream cut by %s is an outage and not a reply", async (cut) => {
    server.script([{ text: "The total is 1", cut }]);
    expect(await stopOf({ model })).toMatchObject({ name: "Outage", code: "model_unavailable" });
  });

  test("silence is a timeout", async () => {
    server.script([{ text: "The", cut: "hang" }]);
    expect(await stopOf({ model: { ...model, timeoutMs: 100 } })).toMatchObject({
      name: "Outage",
      code: "model_timeout",
    });
  });

  test("a server that is down is an outage", async () => {
    const gone = await startScriptedOpenAi();
    await gone.stop();
    const stopped = await stopOf({ model: { ...model, baseUrl: gone.url } });
    expect(stopped).toMatchObject({ name: "Outage", message: expect.stringContaining("ECONNREFUSED") });
  });

  test("a cancel hangs up on the provider, and is no outage", async () => {
    server.script([{ text: "The", cut: "hang" }]);
    const hosted = hostedModel({ model });
    const stream = await hosted.model.stream("Hello");
    await stream.next();
    hosted.cancel.abort(new Error("canceled"));
    await expect(stream.next()).rejects.toThrow("canceled");
    await vi.waitUntil(() => server.requests[0].closed);
  });
});

describe("a user's own model", () => {
  test("does not retry inside the run", async () => {
    openAi.script(() => ({ error: { status: 503 } }));
    const model = new ChatOpenAI({ model: "scripted", apiKey, configuration: { baseURL: openAi.url } });
    expect(await stopOf({ model })).toMatchObject({ name: "Outage" });
    expect(openAi.requests).toHaveLength(1);
  });

  test("throws a fault in its code as it is", async () => {
    const model = new FakeListChatModel({ responses: ["Hi"] });
    vi.spyOn(model, "stream").mockRejectedValue(new TypeError("x is not a function"));
    expect(await stopOf({ model })).toBeInstanceOf(TypeError);
  });
});

describe("a fallback model", () => {
  const both = { model: viaOpenAi, fallbackModel: viaAnthropic };

  test.each([{ error: { status: 429 } }, { calls: [{ name: "double" }], cut: "end" as const }])(
    "answers after %j",
    async (fault) => {
      openAi.script([fault]);
      anthropic.script(["Second here"]);
      const { model, replies } = hostedModel(both);
      expect(await model.invoke("Hello")).toMatchObject({ content: "Second here", tool_calls: [] });
      expect(replies).toHaveLength(1);
    },
  );

  test.each([
    ["a bad key", { error: { status: 401 } }, "TaskError"],
    ["an answer that has begun", { text: "First he", cut: "end" as const }, "Outage"],
  ])("is not asked after %s", async (_, fault, name) => {
    openAi.script([fault]);
    anthropic.script([]);
    expect(await stopOf(both)).toMatchObject({ name });
    expect(anthropic.requests).toEqual([]);
  });

  test("that fails too leaves the first model's outage", async () => {
    openAi.script([{ error: { status: 429, headers: { "retry-after": "2" } } }]);
    anthropic.script([{ error: { status: 401 } }]);
    const message = expect.stringMatching(/rate-limited.*fallback.*refused the API key/);
    expect(await stopOf(both)).toMatchObject({ name: "Outage", retryAfterMs: 2000, message });
  });
});

describe("the choice of model", () => {
  test.each([
    [{ model: "gpt-4o" }, /"maths" has the unknown model "gpt-4o"/],
    [{ model: "mystery:one" }, /"maths" has the unknown model/],
    [{ model: "openai:gpt-4o" }, /"maths".*set OPENAI_API_KEY/],
    [{ fallbackModel: "anthropic:claude" }, /"maths".*set ANTHROPIC_API_KEY/],
    [{ model: { name: "openai:qwen", baseUrl: "localhost:11434" } }, /"maths".*base URL/],
  ])("%j stops the start", (fields, message) => {
    expect(() => hostedModel(fields)).toThrow(
      expect.objectContaining({ name: "SetupError", message: expect.stringMatching(message) }),
    );
  });

  test("the fleet's key goes only to the fleet's endpoint", async () => {
    openAi.script(["Hi", "Hi"]);
    const settings = { ...modelSettings, name: "openai:qwen3:8b", openai: { apiKey, baseUrl: openAi.url } };
    await hostedModel({}, { settings }).model.invoke("Hello");
    await hostedModel({ model: { baseUrl: `${openAi.url}/other` } }, { settings }).model.invoke("Hello");
    expect(openAi.requests.map(({ headers }) => headers.authorization)).toEqual([`Bearer ${apiKey}`, "Bearer none"]);
    expect(openAi.requests[0].body.model).toBe("qwen3:8b");
  });
});
