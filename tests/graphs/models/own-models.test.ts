import { createRequire } from "node:module";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { HumanMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createAgent, initChatModel, toolStrategy } from "langchain";
import { afterAll, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { freePort } from "../../../apps/launcher/services/ports.ts";
import { adoptTool, defineTool } from "../../../sdk/index.ts";
import { ended, eventsOf, note, notesConfig, notesOf, streamedAnswer } from "../../support/notes.ts";
import { agent, KEY, oneNode, startModelFleet, startProviders } from "./rig.ts";

const { openAi, claude, ownOpenAi, ownClaude, openAiOptions, requestCount } = await startProviders();
vi.stubEnv("ANTHROPIC_API_KEY", KEY).stubEnv("ANTHROPIC_BASE_URL", claude.url).stubEnv("ANTHROPIC_API_URL", claude.url);
afterAll(() => vi.unstubAllEnvs());

const City = z.object({ city: z.string() });
const lookUp = tool(() => "Sunny", { name: "look_up", description: "Looks up", schema: City });
const toOslo = (name: string) => ({ calls: [{ name, arguments: { city: "Oslo" } }] });
const commonJs = createRequire(import.meta.url)("@langchain/openai");

/** A model of the user's that only hands its prompt on. */
class Wrapper extends BaseChatModel {
  readonly #inner = ownOpenAi();

  _llmType() {
    return "wrapper";
  }

  async _generate(messages) {
    const message = await this.#inner.invoke(messages);
    return { generations: [{ text: message.text, message }] };
  }
}

async function all(stream: Promise<AsyncIterable<unknown>>) {
  const chunks = [];
  for await (const chunk of await stream) chunks.push(chunk);
  return chunks;
}

const thinking = { reasoning: "Let me see", text: ["It is ", "sunny"], ...toOslo("look_up") };
const words = { text: ["It is ", "sunny"] };
const configurable = () => initChatModel("openai:own-gpt", openAiOptions);

/** Each way to call a model: the call, the server and its reply, and the number of requests. */
const ways = {
  invoke: [() => ownOpenAi().invoke("Hi"), openAi, words, 1],
  stream: [() => all(ownOpenAi().stream("Hi")), openAi, words, 1],
  whole: [() => ownOpenAi({ disableStreaming: true }).invoke("Hi"), openAi, words, 1],
  batch: [() => ownOpenAi().batch(["One", "Two", "One"]), openAi, words, 3],
  responses: [() => ownOpenAi({ useResponsesApi: true, streaming: true }).invoke("Hi"), openAi, toOslo("look_up"), 1],
  "signed-thinking": [() => ownClaude().bindTools([lookUp]).invoke("Hi"), claude, thinking, 1],
  "streamed-calls": [() => all(ownClaude().bindTools([lookUp]).stream("Hi")), claude, thinking, 1],
  "standard-blocks": [() => ownClaude({ outputVersion: "v1" }).bindTools([lookUp]).invoke("Hi"), claude, thinking, 1],
  structured: [
    () => ownOpenAi().withStructuredOutput(City, { includeRaw: true, method: "functionCalling" }).invoke("Hi"),
    openAi,
    toOslo("extract"),
    1,
  ],
  "json-schema": [
    () => ownOpenAi({ model: "gpt-4o" }).withStructuredOutput(City).invoke("Hi"),
    openAi,
    toOslo("extract"),
    1,
  ],
  configurable: [async () => (await configurable()).bindTools([lookUp]).invoke("Hi"), openAi, toOslo("look_up"), 1],
  "configurable-stream": [async () => all((await configurable()).stream("Hi")), openAi, words, 1],
  events: [async () => ownClaude().streamEvents("Hi"), claude, words, 1],
  wrapper: [() => new Wrapper({}).invoke("Hi"), openAi, words, 1],
  "common-js": [() => new commonJs.ChatOpenAI({ ...openAiOptions, model: "own-gpt" }).invoke("Hi"), openAi, words, 1],
} as const;

/** What the code was given in each of its runs. */
const seen: unknown[] = [];

/** A copy of all that code can read of a value. */
function fieldsOf(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(fieldsOf);
  if (typeof value !== "object" || value === null) return value;
  const fields = Object.entries(value).filter(([name]) => !name.startsWith("lc_"));
  return { class: value.constructor.name, ...Object.fromEntries(fields.map(([name, each]) => [name, fieldsOf(each)])) };
}

const pausing = Object.entries(ways).flatMap(([name, [call]]) => {
  const around = async (pause: () => unknown) => {
    const reply = await call();
    seen.push(fieldsOf(reply));
    await pause();
    return "Done";
  };
  return [
    agent(
      `graph-${name}`,
      oneNode(() => around(() => interrupt("Go on?"))),
    ),
    agent(`function-${name}`, { run: (ctx) => around(() => ctx.ask("Go on?")) }),
  ];
});

const sayHi = async () => (await ownOpenAi().invoke("Hi")).text;
const addresses = [`http://127.0.0.1:${await freePort()}/v1`, openAi.url];
const greet = tool(sayHi, { name: "greet", description: "Greets", schema: z.object({}) });
const summarize = defineTool({
  name: "summarize",
  description: "Asks a model of its own",
  kind: "read",
  input: z.object({}),
  output: z.object({ text: z.string() }),
  run: async () => ({ text: await sayHi() }),
});

const fleet = await startModelFleet(
  {
    ...notesConfig,
    agents: [
      ...pausing,
      agent("by-name", {
        tools: [note],
        graph: ({ tools }) => createAgent({ model: "anthropic:claude-haiku-4-5", tools }),
      }),
      agent("as-the-agents", { model: ownOpenAi(), graph: ({ model }) => createAgent({ model }) }),
      agent(
        "unreachable",
        oneNode(async () => (await ownOpenAi({ configuration: { baseURL: addresses.shift() } }).invoke("Hi")).text),
      ),
      agent("two-nodes", {
        graph: () =>
          new StateGraph(MessagesAnnotation)
            .addNode("left", () =>
              ownOpenAi()
                .invoke("Left")
                .then(() => ({})),
            )
            .addNode("right", async () => ({ messages: [await ownOpenAi().invoke("Right")] }))
            .addEdge(START, "left")
            .addEdge(START, "right")
            .compile(),
      }),
      agent("plain", oneNode(sayHi)),
      agent("two-calls", { budget: { modelCalls: 2 }, run: async () => `${await sayHi()} ${await sayHi()}` }),
      agent("endless", {
        budget: { costUsd: 0.25 },
        async run() {
          for (;;) await sayHi();
        },
      }),
      ...Object.entries({ plain: greet, adopted: adoptTool(greet, { kind: "external" }) }).map(([name, own]) =>
        agent(`in-a-${name}-tool`, { graph: () => createAgent({ model: ownClaude(), tools: [own] }) }),
      ),
      agent("in-a-tool", { tools: [summarize], run: async (ctx) => (await ctx.call(summarize, {})).text }),
      agent("first-chunk", {
        async run(ctx) {
          let first = "";
          for await (const { text } of await ownOpenAi().stream("Hi")) if ((first = text)) break;
          return `${first} ${(await ctx.ask("And?")).text}`;
        },
      }),
      agent("falls-back", {
        tools: [note],
        ...oneNode(async ({ context }) => {
          const { text } = await ownOpenAi().withFallbacks([ownClaude()]).invoke("Hi");
          await context().call(note, { text });
          return `${text} ${String(interrupt("Go on?"))}`;
        }),
      }),
      agent(
        "retries",
        oneNode(async () => (await ownOpenAi().withRetry({ stopAfterAttempt: 2 }).invoke("Hi")).text),
      ),
      agent("catches", {
        async run(ctx) {
          const error = await sayHi().catch((thrown) => thrown);
          await ctx.ask("Go on?");
          return `${error.constructor.name} ${error.status} ${error.error.message}`;
        },
      }),
      agent("undoes", {
        tools: [note],
        run: (ctx) => sayHi().finally(() => ctx.call(note, { text: "Undone" })),
      }),
      ...Object.entries({ bare: () => City, tool: () => toolStrategy(City) }).map(([name, format]) =>
        agent(`format-${name}`, {
          async run(ctx) {
            const inner = createAgent({ model: ownOpenAi(), responseFormat: format() });
            const { structuredResponse } = await inner.invoke({ messages: "Where?" });
            return `${structuredResponse.city} ${(await ctx.ask("And?")).text}`;
          },
        }),
      ),
    ],
  },
  requestCount,
);
const { client, run, runEnds, spansOf, expectReplay } = fleet;

async function runThroughPause(name: string) {
  const { id, state, error } = await client.submit({ agent: name, text: "Go", wait: true });
  expect({ state, error }).toEqual({ state: "input-required", error: null });
  await client.answer(id, { text: "yes" });
  return ended(client, id);
}

describe.each(["graph", "function"])("in a %s", (form) => {
  test.each(Object.entries(ways))("%s is paid for once, and comes back the same", async (name, way) => {
    const [, server, reply, requests] = way;
    server.script(() => reply);
    seen.length = 0;
    const task = await runThroughPause(`${form}-${name}`);

    expect(task).toMatchObject({ text: "Done", usage: { modelCalls: requests, inputTokens: 11 * requests } });
    expect(task.usage.costUsd).toBeCloseTo(0.1 * requests);
    expect(server.requests).toHaveLength(requests);
    expect(seen).toEqual([seen[0], seen[0]]);
    const spans = (await spansOf(task, "model")).filter(({ usesContext }) => !usesContext);
    expect(spans.map(({ foreign, tokens }) => [foreign, tokens?.output])).toEqual(Array(requests).fill([true, 7]));

    await expectReplay(task);
    // A trace has a stream as one chunk, and no order among equal prompts.
    if (/stream|batch|wrapper|events/.test(name)) return;
    expect(seen.at(-1)).toEqual(seen[0]);
  });
});

test("the provider gets the request that it gets outside the fleet", async () => {
  claude.script(() => thinking);
  await all(
    ownClaude()
      .bindTools([lookUp])
      .stream([new HumanMessage("Hi")]),
  );
  await runThroughPause("function-streamed-calls");
  const [outside, inside] = claude.requests.map(({ path, headers, body }) => ({ path, headers, body }));
  expect(inside).toEqual(outside);
});

test("a model that createAgent builds from its name streams, calls tools and replays", async () => {
  claude.script([{ reasoning: "A note", calls: [{ name: "note", arguments: { text: "Milk" } }] }, words]);
  const task = await run("by-name");
  expect(task).toMatchObject({ text: "It is sunny", usage: { modelCalls: 2, outputTokens: 14 } });
  expect(streamedAnswer(await eventsOf(client, task.id), task.id)).toBe("It is sunny");
  expect(await spansOf(task, "model")).toMatchObject([
    { name: "claude-haiku-4-5", input: { tools: ["note"] }, output: { calls: [{ tool: "note" }] } },
    { output: { text: "It is sunny" } },
  ]);
  await expectReplay(task);
});

test("a LangChain model that is the agent's own is counted once, and one in a tool is the tool's affair", async () => {
  openAi.script(() => "Hello");
  const task = await run("as-the-agents");
  expect(task.usage).toMatchObject({ modelCalls: 1, inputTokens: 11 });
  expect(await spansOf(task, "model")).toHaveLength(1);
  expect(await run("in-a-tool")).toMatchObject({ text: "Hello", usage: { modelCalls: 0 } });
});

test.each(["plain", "adopted"])("a model inside a graph's %s tool is counted", async (name) => {
  claude.script([{ calls: [{ name: "greet" }] }, "Greeted"]);
  openAi.script(["Hello"]);
  const task = await run(`in-a-${name}-tool`);
  expect(task).toMatchObject({ text: "Greeted", usage: { modelCalls: 3 } });
  await expectReplay(task);
});

test.each(["bare", "tool"])("a %s responseFormat finds its reply, though its tool has a new number", async (name) => {
  openAi.script(({ tools }) => toOslo(tools[0]));
  const task = await runThroughPause(`format-${name}`);
  expect([task.text, openAi.requests.length]).toEqual(["Oslo yes", 1]);
  await expectReplay(task);
});

test("a reader that leaves hangs up on the provider, and is given the same start again", async () => {
  openAi.script([{ text: ["First", ...Array(9).fill(" more")], cut: "hang" }]);
  expect((await runThroughPause("first-chunk")).text).toBe("First yes");
  await expect.poll(() => openAi.requests.map(({ closed }) => closed)).toEqual([true]);
});

test("a budget stops a function's own model", async () => {
  openAi.script(() => "More");
  expect((await run("endless")).error?.code).toBe("budget_exceeded");
  expect(openAi.requests).toHaveLength(3);
});

describe("a failure", () => {
  const busy = (status: number) => ({ error: { status, headers: { "retry-after-ms": "1" } } });

  test("that is an outage is waited out, and uses no attempt", async () => {
    openAi.script([busy(429), busy(529), { text: "Cut", cut: "destroy" }, "Hello"]);
    const task = await run("plain");
    expect(task.text).toBe("Hello");
    expect(await runEnds(task)).toEqual(["outage", "outage", "outage", "completed"]);
    await expectReplay(task);
  });

  test("to connect, or of two nodes at once, is waited out too", async () => {
    openAi.script(["Hello"]);
    expect(await runEnds(await run("unreachable"))).toEqual(["outage", "completed"]);
    openAi.script(() => (openAi.requests.length <= 2 ? busy(503) : "Hello"));
    expect(new Set(await runEnds(await run("two-nodes")))).toEqual(new Set(["outage", "completed"]));
  });

  test("that turns the request away costs neither the budget nor the replies before it", async () => {
    openAi.script(["One", busy(503), "Two"]);
    expect(await run("two-calls")).toMatchObject({ text: "One Two", usage: { modelCalls: 2 } });
  });

  test.each([
    [401, "model_auth", "refused the API key"],
    [400, "model_request", "refused the request"],
  ])("with the status %i ends the task at once, and its key is nowhere", async (status, code, said) => {
    openAi.script(() => ({ error: { status, message: `Not with ${KEY}` } }));
    const task = await run("plain");
    expect(task.error).toEqual({ code, message: `The model own-gpt ${said}: ${status} Not with [key]` });
    expect(openAi.requests).toHaveLength(1);
    const stored = [await client.trace(task.id), await fleet.query("select * from taskfleet.steps")];
    expect(JSON.stringify(stored)).not.toContain(KEY);
    await expectReplay(task);
  });

  test("that led to a fallback leads there again, although the first model is back", async () => {
    openAi.script([busy(500), "From the first"]);
    claude.script(["From the second"]);
    const task = await runThroughPause("falls-back");
    expect(task).toMatchObject({ text: "From the second yes", usage: { modelCalls: 1 } });
    expect([await notesOf(fleet, task.id), requestCount()]).toEqual([["From the second"], 2]);
    await expectReplay(task);
  });

  test("is tried again by withRetry within the run", async () => {
    openAi.script([busy(500), "Hello"]);
    const task = await run("retries");
    expect([task.text, await runEnds(task)]).toEqual(["Hello", ["completed"]]);
  });

  test("that the code catches is the client's own error, each time", async () => {
    openAi.script([{ error: { status: 401, message: `Not with ${KEY}` } }]);
    const task = await runThroughPause("catches");
    expect(task.text).toBe("AuthenticationError 401 Not with [key]");
    await expectReplay(task);
  });

  test("that the code has acted on ends the task, where waiting would only replay it", async () => {
    openAi.script(() => busy(503));
    const task = await run("undoes");
    expect([task.error?.code, await runEnds(task)]).toEqual(["model_unavailable", ["failed"]]);
  });
});
