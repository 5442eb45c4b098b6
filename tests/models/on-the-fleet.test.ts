import { FakeListChatModel } from "@langchain/core/utils/testing";
import { afterAll, beforeEach, expect, test } from "vitest";
import { z } from "zod";
import { defineAgent, defineTool, TaskError } from "../../sdk/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startScriptedAnthropic } from "../support/scripted-anthropic.ts";
import { scriptedTokens } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const [openAi, anthropic] = await Promise.all([startScriptedOpenAi(), startScriptedAnthropic()]);
const viaOpenAi = { name: "openai:scripted", baseUrl: openAi.url, apiKey: "my-secret-key" };
const viaAnthropic = { name: "anthropic:scripted", baseUrl: anthropic.url, apiKey: "my-secret-key" };

const pay = defineTool({
  name: "pay",
  description: "Pays",
  kind: "write",
  input: z.object({ cents: z.int() }),
  output: z.object({ paid: z.int() }),
  approval: { when: ({ cents }) => cents >= 1000 },
  artifact: ({ paid }) => (paid === 77 ? { name: "receipt", data: { paid } } : undefined),
  async run({ cents }, { db }) {
    await db.query("insert into payments values ($1)", [cents]);
    return { paid: cents };
  },
});
const wire = defineTool({
  ...pay,
  name: "wire",
  kind: "external",
  output: z.object({ receipt: z.string() }),
} as typeof pay);
const agent = (name, fields) => defineAgent({ name, description: name, instructions: "Pay.", tools: [pay], ...fields });
const fleet = await startTestFleet(
  {
    migrations: { payments: "create table payments (cents int)" },
    agents: [
      agent("openai", { model: viaOpenAi }),
      agent("anthropic", { model: viaAnthropic }),
      agent("frugal", { model: viaOpenAi, budget: { modelCalls: 1 } }),
      agent("both", { model: viaOpenAi, fallbackModel: viaAnthropic }),
      agent("strict", {
        model: viaOpenAi,
        onToolError({ message }) {
          throw new TaskError(message, { code: "unpaid" });
        },
      }),
      agent("wiring", { model: viaOpenAi, tools: [wire] }),
      agent("mute", {
        offline: ({ results }) => (results[0] ? { answer: "" } : { calls: [{ tool: "pay", arguments: { cents: 1 } }] }),
      }),
      agent("own", { model: new FakeListChatModel({ responses: ["From my own model"] }), tools: [] }),
    ],
  },
  { concurrency: 1 },
);
const { client } = fleet;
afterAll(() => Promise.all([fleet.stop(), openAi.stop(), anthropic.stop()]));
beforeEach(() => fleet.query("delete from payments"));

const ask = (agent = "openai") => client.submit({ agent, text: "Pay", wait: true });
const paying = (...amounts) => ({ calls: amounts.map((cents) => ({ name: "pay", arguments: { cents } })) });
const payments = async () => (await fleet.query("select cents from payments order by 1")).map(({ cents }) => cents);
async function tokensOf({ id }) {
  const tokens = [];
  for await (const { type, data } of client.stream(id)) if (type === "token") tokens.push(data);
  return tokens;
}

test.each([
  ["openai", openAi],
  ["anthropic", anthropic],
])("%s calls a tool, streams an emoji whole, and counts its tokens on the task", async (agent, server) => {
  server.script([paying(5), { text: ["已付 \uD83D", "\uDE00"] }]);
  const task = await ask(agent);
  const usage = {
    modelCalls: 2,
    toolCalls: 1,
    inputTokens: 2 * scriptedTokens.input,
    outputTokens: 2 * scriptedTokens.output,
    savedTokens: 0,
  };
  expect(task).toMatchObject({ state: "completed", text: "已付 😀", usage });
  expect((await tokensOf(task)).map(({ text }) => text.toWellFormed()).join("")).toBe("已付 😀");
  expect(await payments()).toEqual([5]);
});

test("any LangChain chat model answers", async () => {
  expect(await ask("own")).toMatchObject({ text: "From my own model", usage: { modelCalls: 1 } });
});

test("a 429 waits for its Retry-After without holding the only slot", async () => {
  openAi.script([{ error: { status: 429, headers: { "retry-after": "600" } } }]);
  const { id } = await client.submit({ text: "Pay" });
  await expect
    .poll(() => client.get(id))
    .toMatchObject({ waiting: { reason: "retry" }, error: { code: "model_rate_limited" } });
  expect((await ask("own")).state).toBe("completed");
  expect(openAi.requests).toHaveLength(1);
  await client.cancel(id);
});

test("after a 429 the task goes on from where it was", async () => {
  openAi.script([paying(5), { error: { status: 429, headers: { "retry-after": "1" } } }, "Paid."]);
  expect(await ask()).toMatchObject({ state: "completed", text: "Paid.", error: null });
  expect(await payments()).toEqual([5]);
});

test.each([
  [401, "Incorrect key my-secret-key", "model_auth", "Incorrect key [key]"],
  [400, "The maximum context length is 8192 tokens", "prompt_too_long", "8192"],
])("a %i fails the task at once, with the cause", async (status, message, code, cause) => {
  openAi.script(() => ({ error: { status, message } }));
  expect(await ask()).toMatchObject({ state: "failed", error: { code, message: expect.stringContaining(cause) } });
  expect(openAi.requests).toHaveLength(1);
});

test.each([
  ["arguments that are not JSON", { name: "pay", arguments: '{"cents": 12' }, /not a whole JSON object/],
  ["a missing field", { name: "pay", arguments: {} }, /Invalid arguments for pay: cents/],
  ["a question that is the request", { name: "ask_user", arguments: { question: "Pay" } }, /user's own request/],
  ["an invented tool", { name: "wire money", arguments: { cents: 12 } }, /no tool "wire money". The tools are: pay/],
])("the model is told of %s, and nothing is written for it", async (_, call, told) => {
  openAi.script([{ calls: [call] }, paying(5), "Paid."]);
  expect((await ask()).text).toBe("Paid.");
  expect(openAi.requests[1].results[0]).toMatch(told);
  expect(openAi.requests[1].body.messages.at(-1).name).toMatch(/^\w+$/);
  expect(await payments()).toEqual([5]);
});

test.each([
  ["one empty reply is got over", ["", "Here."], { state: "completed", text: "Here." }],
  ["empty replies fail the task", () => "", { state: "failed", error: { code: "empty_reply" } }],
  [
    "a faulty reply's words are replaced",
    [{ text: "Half", finishReason: "other" }, "Here."],
    { state: "completed", text: "Here." },
  ],
  [
    "faulty replies fail the task",
    () => ({ text: "Half", finishReason: "other" }),
    { state: "failed", error: { code: "model_faulty_reply" }, usage: { modelCalls: 3 } },
  ],
  [
    "reasoning that uses up the token limit fails the task",
    () => ({ reasoning: "Hm", finishReason: "length" }),
    { state: "failed", error: { code: "model_token_limit" }, usage: { modelCalls: 1 } },
  ],
  [
    "a loop fails the task",
    () => ({ calls: [{ name: "nothing" }] }),
    { state: "failed", error: { code: "step_limit" } },
  ],
])("%s", async (_, script, outcome) => {
  openAi.script(script);
  expect(await ask()).toMatchObject(outcome);
});

test("a model that loops on one write makes it once, and again only after the user has spoken", async () => {
  openAi.script(() => paying(5));
  expect(await ask()).toMatchObject({ state: "failed", error: { code: "step_limit" } });
  expect(openAi.requests[2].results[1]).toMatch(/made before/);
  expect(await payments()).toEqual([5]);

  openAi.script([paying(6), { calls: [{ name: "ask_user", arguments: { question: "Again?" } }] }, paying(6), "Paid."]);
  expect((await client.answer((await ask()).id, { text: "Yes", wait: true })).text).toBe("Paid.");
  expect(await payments()).toEqual([5, 6, 6]);
});

test("a write may be made again after another, which may have undone it", async () => {
  openAi.script([paying(5), paying(-5), paying(5), "Paid."]);
  await ask();
  expect(await payments()).toEqual([-5, 5, 5]);
});

test("a call that a person refused is not put to them again", async () => {
  openAi.script([paying(1000), paying(1000), "Not paid."]);
  const { id } = await ask();
  await client.reject((await client.approvals({ taskId: id })).items[0].id);
  expect(await client.wait(id)).toMatchObject({ state: "completed", text: "Not paid." });
});

test("a reply that repeats a call up to its token limit makes none", async () => {
  openAi.script([{ ...paying(5, 5, 5), finishReason: "length" }, "Nothing was paid."]);
  expect((await ask()).state).toBe("completed");
  expect(await payments()).toEqual([]);
});

test("a call whose result was unusable is not made again, though the model asks for it", async () => {
  const wiring = { calls: [{ name: "wire", arguments: { cents: 5 } }] };
  openAi.script([wiring, wiring, "Wired."]);
  expect((await ask("wiring")).text).toBe("Wired.");
  expect(await payments()).toEqual([5]);
});

test("a task that `onToolError` ended calls the tool again when it is retried", async () => {
  openAi.script([paying(-1), "Paid."]);
  await fleet.query("alter table payments add constraint positive check (cents > 0)");
  const failed = await ask("strict");
  await fleet.query("alter table payments drop constraint positive");
  expect(failed.error).toEqual({ code: "unpaid", message: expect.stringContaining("positive") });
  expect((await client.wait((await client.retry(failed.id)).id)).text).toBe("Paid.");
  expect(await payments()).toEqual([-1]);
});

test("offline rules that give an empty answer still see the write that they made", async () => {
  expect((await ask("mute")).error.code).toBe("empty_reply");
  expect(await payments()).toEqual([1]);
});

test("a cut stream makes no call, and its words are replaced", async () => {
  openAi.script([{ text: "I will pay 1", ...paying(7), cut: "destroy" }, "Nothing is due."]);
  const task = await ask();
  const shown = (await tokensOf(task)).reduce((text, token) => text.slice(0, token.offset) + token.text, "");
  expect([task.text, shown]).toEqual(["Nothing is due.", "Nothing is due."]);
  expect(await payments()).toEqual([]);
});

test.each([
  ["openai", openAi],
  ["anthropic", anthropic],
])("a reply that %s filtered fails the task, and its write is not made", async (agent, server) => {
  server.script([{ text: "I will pay the", ...paying(7), filtered: true }]);
  const usage = { modelCalls: 1, outputTokens: scriptedTokens.output };
  expect(await ask(agent)).toMatchObject({ state: "failed", error: { code: "model_refused" }, usage });
  expect(await payments()).toEqual([]);
});

test("a request that is changed and sent again is paid for from the budget", async () => {
  openAi.script([{ error: { status: 400, message: "Unknown field stream_options" } }, "Paid."]);
  const task = await client.submit({ agent: "frugal", text: "Pay", wait: true });
  expect([task.error?.code, openAi.requests.length]).toEqual(["budget_exceeded", 1]);
});

test("the fallback model takes over in the middle of a task", async () => {
  openAi.script([paying(5), { error: { status: 503 } }]);
  anthropic.script(({ results }) => `The fallback saw ${results[0]}`);
  expect((await ask("both")).text).toBe('The fallback saw {"paid":5}');
  expect(await payments()).toEqual([5]);
});

test("of two parallel calls, the rejected one never runs and the edited one runs once, and the model is told", async () => {
  openAi.script([paying(1000, 2000), "Done."]);
  const { id } = await ask();
  const { items } = await client.approvals({ taskId: id });
  const approvalOf = (cents) => items.find((each) => each.arguments.cents === cents).id;
  await client.reject(approvalOf(1000), { comment: "Not this one" });
  await client.approve(approvalOf(2000), { arguments: { cents: 1500 } });
  expect((await client.wait(id)).state).toBe("completed");
  expect(await payments()).toEqual([1500]);
  expect(openAi.requests[1].results).toEqual([
    expect.stringMatching(/refused.*Not this one/s),
    expect.stringMatching(/changed this call's arguments to \{"cents":1500\}.*do not make the original call again/),
  ]);
});

test("an agent made of instructions returns the artifacts of its tools", async () => {
  openAi.script([paying(5, 77), "Paid"]);
  expect((await ask()).artifacts).toEqual([{ name: "receipt", data: { paid: 77 } }]);
});
