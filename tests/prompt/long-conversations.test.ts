import { randomUUID } from "node:crypto";
import { createAgent } from "langchain";
import { afterAll, beforeEach, describe, expect, it } from "vitest";
import { z } from "zod";
import { defineAgent, defineTool } from "../../sdk/index.ts";
import { historyStart } from "../../shared/tasks/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startScriptedAnthropic } from "../support/scripted-anthropic.ts";
import type { ModelRequest, Script } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const [model, claude] = await Promise.all([startScriptedOpenAi(), startScriptedAnthropic()]);
const words = (kB: number) => "word ".repeat(kB * 200);
const page = defineTool({
  name: "page",
  description: "Reads a page",
  kind: "read",
  input: z.object({ n: z.number(), kB: z.number() }),
  output: z.object({ text: z.string() }),
  run: ({ kB }) => ({ text: words(kB) }),
});
const forms = {
  instructed: { instructions: "Chat.", tools: [page], maxSteps: 50 },
  graph: { graph: (kit) => createAgent({ model: kit.model, tools: kit.tools, systemPrompt: "Chat." }), tools: [page] },
};
const openAi = { name: "openai:m", baseUrl: model.url, apiKey: "k" };
const anthropic = { name: "anthropic:claude-sonnet-5-5", baseUrl: claude.url, apiKey: "k" };
const variants = {
  plain: { model: openAi },
  pasting: { model: openAi },
  stated: { model: openAi },
  looping: { model: openAi },
  small: { model: { ...openAi, contextTokens: 8_000 } },
  claude: { model: { ...anthropic, contextTokens: 8_000 } },
  compressed: { model: anthropic, compression: true },
};
const fleet = await startTestFleet({
  agents: Object.entries(forms).flatMap(([form, fields]) =>
    Object.entries(variants).map(([variant, more]) =>
      defineAgent({ ...fields, ...more, name: `${variant}-${form}`, description: "Chats" }),
    ),
  ),
});
const { client } = fleet;
afterAll(() => Promise.all([fleet.stop(), model.stop(), claude.stop()]));

const promptOf = ({ body }: ModelRequest) =>
  JSON.stringify(body.messages, (key, value) => (key === "cache_control" ? undefined : value));
/** How many requests did not begin with all of the one before. */
const rewrites = (requests: ModelRequest[]) =>
  requests.slice(1).filter((next, at) => !promptOf(next).startsWith(promptOf(requests[at]!).slice(0, -1))).length;
const notesOf = async (id: string) => (await client.trace(id)).spans.flatMap(({ leftOut = [] }) => leftOut).join("\n");

let refusals = 0;
beforeEach(() => void (refusals = 0));
function taking(kB: number, script: Script): Script {
  return (request) => {
    if (promptOf(request).length <= kB * 1000) return script(request);
    refusals++;
    return { error: { status: 400, code: "context_length_exceeded", message: "The input exceeds the context window" } };
  };
}
function reading(pages: number, kB: number): Script {
  let n = 0;
  return () => ({
    reasoning: `Step ${n}`,
    ...(n++ < pages ? { calls: [{ name: "page", arguments: { n, kB } }] } : { text: "Fine" }),
  });
}
function conversationWith(agent: string) {
  const contextId = randomUUID();
  return (text: string, metadata = {}) => client.submit({ agent, text, contextId, metadata, wait: true });
}

describe.each(Object.keys(forms))("%s", (form) => {
  it("goes on past 41 turns of 10 kB on a model that takes 400 kB, with no option set", async () => {
    model.script(taking(400, () => "Fine"));
    const say = conversationWith(`plain-${form}`);
    let last;
    for (let turn = 1; turn <= 45; turn++) expect((last = await say(`Turn ${turn}. ${words(10)}`)).text).toBe("Fine");
    expect(refusals).toBe(1);
    expect(rewrites(model.requests)).toBeLessThanOrEqual(2);
    const prompt = promptOf(model.requests.at(-1)!);
    expect(prompt).toMatch(/Chat\..*are left out.*Turn 36\..*Turn 45\./);
    expect(prompt).not.toContain("Turn 1.");
    expect(await notesOf(last.id)).toMatch(/\d+ earlier messages were left out/);
  });

  it("keeps the request of a long tool loop, and each call with its result", async () => {
    model.script(taking(40, reading(30, 2)));
    expect((await conversationWith(`looping-${form}`)("Read the book")).text).toBe("Fine");
    expect(refusals).toBe(1);
    for (const request of model.requests) {
      const { messages } = request.body;
      const calls = messages.flatMap(({ tool_calls = [] }) => tool_calls.map(({ id }) => id));
      expect(messages.flatMap(({ tool_call_id = [] }) => tool_call_id)).toEqual(calls);
      expect(request.user).toContain("Read the book");
    }
  });

  it("fits a stated window before any refusal, and cuts short a result that could never fit", async () => {
    model.script(taking(40, reading(1, 100)));
    const task = await conversationWith(`small-${form}`)("Read the book");
    expect([task.text, refusals]).toEqual(["Fine", 0]);
    expect(model.requests[1]!.results[0]).toContain("[Cut short");
    expect(await notesOf(task.id)).toContain("cut short");
  });

  it("fails a paste that is over a stated window, since a server may cut it silently, and only that task", async () => {
    model.script(() => "Fine");
    const say = conversationWith(`small-${form}`);
    await say("I am Ada");
    expect((await say(words(100))).error).toMatchObject({ code: "prompt_too_long" });
    expect((await say("Who am I?")).text).toBe("Fine");
    expect(model.requests).toHaveLength(2);
    expect(promptOf(model.requests[1]!)).toContain("I am Ada");
  });

  it("learns no window from one over-long paste", async () => {
    model.script(taking(30, () => "Fine"));
    const say = conversationWith(`pasting-${form}`);
    await say(`I am Ada. ${words(20)}`);
    expect((await say(words(31))).error).toMatchObject({ code: "prompt_too_long" });
    expect((await say("Who am I?")).text).toBe("Fine");
    expect(promptOf(model.requests.at(-1)!)).toContain("I am Ada");
  });

  it.each(["claude", "compressed"])("keeps Claude's thinking valid, and its prefix mostly whole: %s", async (kind) => {
    claude.script(reading(20, 2));
    expect((await conversationWith(`${kind}-${form}`)("Read the book")).text).toBe("Fine");
    expect(claude.requests).toHaveLength(21);
    expect(rewrites(claude.requests)).toBeGreaterThan(0);
    expect(rewrites(claude.requests)).toBeLessThanOrEqual(6);
    const withThinking = claude.requests.filter((request, at) => promptOf(request).includes(`"Step ${at - 1}"`));
    expect(withThinking).toHaveLength(20 - rewrites(claude.requests));
  });
});

it("takes a window from the words of a refusal, so that one is enough however long the prompt", async () => {
  const say = conversationWith("stated-instructed");
  model.script(() => "Fine");
  for (let turn = 0; turn < 4; turn++) await say(words(40));
  const error = { status: 400, message: "This model's maximum context length is 4096 tokens" };
  model.script((request) => (promptOf(request).length > 20_000 ? { error } : "Fine"));
  expect((await say("And?")).text).toBe("Fine");
  expect(model.requests).toHaveLength(2);
});

it("goes on with a graph's kept thinking when the date in its prompt changes", async () => {
  claude.script(() => ({ reasoning: "Hm", text: "Fine" }));
  const say = conversationWith("claude-graph");
  for (const timezone of ["Pacific/Pago_Pago", "Pacific/Pago_Pago", "Pacific/Kiritimati", "Pacific/Kiritimati"]) {
    expect((await say("Hello", { timezone })).text).toBe("Fine");
  }
  expect(claude.requests.map((request) => promptOf(request).split('"signature"').length - 1)).toEqual([0, 1, 0, 1]);
});

it("leaves out for good the thinking that Claude refuses for a cause of its own", async () => {
  const refusal = { error: { status: 400, message: "Invalid `signature` in `thinking` block" } };
  let thoughts = 0;
  claude.script((request) =>
    promptOf(request).includes("Thought 0") ? refusal : { reasoning: `Thought ${thoughts++}`, text: "Fine" },
  );
  const say = conversationWith("claude-graph");
  for (const text of ["One", "Two", "Three"]) expect((await say(text)).text).toBe("Fine");
  expect(claude.requests).toHaveLength(4);
  expect(promptOf(claude.requests[3]!)).toContain("Thought 1");
});

it("moves the start of a history once in 50 turns, and gives at least the last 100", () => {
  expect([0, 100, 149, 150, 199, 200].map(historyStart)).toEqual([0, 0, 0, 50, 50, 100]);
});
