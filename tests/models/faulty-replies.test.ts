import { AIMessage, HumanMessage, ToolMessage } from "@langchain/core/messages";
import { afterAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { startLocalServer } from "../analyst/local-server.ts";
import { dataEvent } from "../support/scripted-model.ts";
import { startScriptedServices, type ServiceName } from "../support/scripted-services.ts";
import { hostedModel, modelSettings } from "./hosted-model.ts";

const { services, stop } = await startScriptedServices();
const server = await startLocalServer();
afterAll(() => (server.stop(), stop()));

function on(name: ServiceName, script, options = {}) {
  const service = services[name];
  service.script(script);
  return { ...service, ...hostedModel({ model: { ...service.model, ...options } }) };
}
/** A model whose server answers each request with this body. */
function answering(body: string, options: object, type = "text/event-stream") {
  server.handle((_, response) => response.writeHead(200, { "content-type": type }).end(body));
  return hostedModel({ model: { baseUrl: server.url, ...options } });
}
const failureOf = (reply: Promise<unknown>) => reply.then(undefined, (error) => error.stopped ?? error);
const failure = (code: string, words: RegExp) => ({ code, message: expect.stringMatching(words) });
const FORMATS = [
  { name: "openai:any" },
  { name: "openai:any", api: "responses" },
  { name: "anthropic:any" },
  { name: "google:any" },
];

test.each(["gemini-2.5-flash", "gemini-3.8-flash"])("%s gets one response for a call that gave files", async (name) => {
  const { withTools, requests } = on("Gemini", [{ calls: [{ name: "double" }, { name: "double" }] }, "Seen"], {
    name: `google:${name}`,
  });
  const reply: AIMessage = await withTools.invoke("Go");
  const pdf = { type: "file", mimeType: "application/pdf", data: "JVBERi0x" };
  const contents = [
    [{ type: "text", text: "Found" }, { type: "text", text: "[File a.pdf]" }, pdf],
    [{ type: "image", mimeType: "image/jpeg", data: "/9j/4AAQ" }],
  ];
  const results = reply.tool_calls.map(({ id }, at) => new ToolMessage({ tool_call_id: id, content: contents[at] }));
  await withTools.invoke([new HumanMessage("Go"), reply, ...results]);
  const sent = JSON.stringify(requests[1].body);
  expect(requests[1].results).toEqual([expect.stringContaining("Found\n[File a.pdf]"), "[Its files follow.]"]);
  expect(sent).toMatch(/JVBERi0x.*\/9j\/4AAQ/);
  expect(sent).not.toContain("Tool executed");
});

describe("a faulty reply", () => {
  test.each(["MALFORMED_FUNCTION_CALL", "OTHER"])("that ends with %s is asked for twice more", async (finishReason) => {
    const { model, paid, replies } = on("Gemini", () => ({ finishReason }));
    expect(await failureOf(model.invoke("Go"))).toMatchObject(failure("model_faulty_reply", new RegExp(finishReason)));
    expect([paid.length, replies.length]).toEqual([3, 3]);
    expect((await on("Gemini", [{ finishReason }, "Hi"]).model.invoke("Go")).text).toBe("Hi");
  });

  test("has Gemini's own account of the fault", async () => {
    const candidates = [{ finishReason: "MALFORMED_FUNCTION_CALL", finishMessage: "Malformed call: print(x" }];
    const { model } = answering(dataEvent({ candidates }), { name: "google:any" });
    expect((await failureOf(model.invoke("Go"))).message).toContain("Malformed call: print(x");
  });

  test("names the event and the field that it lacks", async () => {
    const { model } = answering(dataEvent({ type: "response.output_text.delta", delta: "Hi" }), FORMATS[1]);
    expect(await failureOf(model.invoke("Go"))).toMatchObject(
      failure("model_faulty_reply", /^[^{]*response\.output_text\.delta.*item_id[^{]*$/),
    );
  });

  test.each(FORMATS)("that is not JSON is bounded for %j", async (options) => {
    const { model } = answering("data: {oops my-secret-key\n\n", { ...options, apiKey: "my-secret-key" });
    expect(await failureOf(model.invoke("Go"))).toMatchObject(failure("model_faulty_reply", /oops \[key\]/));
    expect(server.requests).toHaveLength(3);
  });

  test("is no outage when it is Anthropic's first event", async () => {
    const { model } = answering(dataEvent({ type: "message_start" }), FORMATS[2]);
    expect(await failureOf(model.invoke("Go"))).toMatchObject(failure("model_faulty_reply", /message_start/));
  });

  test.each(FORMATS)("that is a web page fails at once for %j", async (options) => {
    const { model } = answering("\n<!doctype html><title>Open WebUI</title>", options, "text/html");
    expect(await failureOf(model.invoke("Go"))).toMatchObject(failure("model_not_found", /web page.*base URL/));
    expect(server.requests).toHaveLength(1);
  });

  test.each(FORMATS)("that is no stream at all is bounded for %j", async (options) => {
    const { model } = answering("Ollama is running", options, "text/plain");
    expect(await failureOf(model.invoke("Go"))).toMatchObject(failure("model_faulty_reply", /Ollama is running/));
  });

  test("is not made of a stream that is only labelled as HTML", async () => {
    const event = dataEvent({ choices: [{ delta: { content: "<b>" }, finish_reason: "stop" }] });
    expect((await answering(event, FORMATS[0], "text/html").model.invoke("Go")).text).toBe("<b>");
  });
});

describe.each([
  ["OpenAI's chat completions", "length"],
  ["OpenAI's Responses API", "max_output_tokens"],
  ["Anthropic", "max_tokens"],
  ["Gemini", "MAX_TOKENS"],
] as const)("the token limit of %s", (name, finishReason) => {
  const limited = (reply: object) => on(name, () => ({ ...reply, finishReason }), { maxTokens: 7 });
  const atLimit = failure("model_token_limit", /maxTokens is 7.*Raise.*maxTokens.*reasoning/);

  test("fails a reply that is all reasoning, at once", async () => {
    const { model, paid } = limited({ reasoning: "Hm", tokens: { reasoning: 7 } });
    expect([await failureOf(model.invoke("Go")), paid.length]).toMatchObject([atLimit, 1]);
  });

  test("fails a structured value that it cuts, at once", async () => {
    const { model, replies } = limited({ text: '{"score":' });
    const value = model.withStructuredOutput(z.object({ score: z.number() })).invoke("Go");
    expect([await failureOf(value), replies.length]).toMatchObject([atLimit, 1]);
  });

  test("is told of in a thought when it cuts an answer", async () => {
    const { model, thoughts } = limited({ text: "Half an ans" });
    expect([(await model.invoke("Go")).text, thoughts]).toEqual(["Half an ans", [atLimit.message]]);
  });
});

test("an answer that Anthropic pauses is told of in a thought", async () => {
  const { model, thoughts } = on("Anthropic", [{ text: "Half", finishReason: "pause_turn" }]);
  expect([(await model.invoke("Go")).text, thoughts]).toEqual(["Half", [expect.stringContaining("pause_turn")]]);
});

test("a key that is not set is not said to be refused", async () => {
  const { url } = on("Gemini", () => ({ error: { status: 403 } }));
  const settings = { ...modelSettings, google: { apiKey: undefined, baseUrl: url } };
  const said = async (options: object, given = settings) =>
    failureOf(hostedModel({ model: { name: "google:any", ...options } }, { settings: given }).model.invoke("Go"));
  expect(await said({})).toMatchObject(failure("model_auth", /none is set.*GEMINI_API_KEY/));
  expect((await said({ baseUrl: url }, modelSettings)).message).toMatch(/none is set.*model's apiKey/);
  expect((await said({ headers: { "x-goog-api-key": "wrong" } })).message).toMatch(/refused the API key/);
});

test.each([{ error: { status: 413 } }, { finishReason: "model_context_window_exceeded" }])(
  "a prompt that is too long, by %j, has a remedy",
  async (reply) => {
    const { model } = on("Anthropic", () => reply);
    expect(await failureOf(model.invoke("Go"))).toMatchObject(failure("prompt_too_long", /larger context window/));
  },
);
