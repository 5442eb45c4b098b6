import { ContextOverflowError, ModelRefusalError } from "@langchain/core/errors";
import { RunnableLambda } from "@langchain/core/runnables";
import { tool } from "@langchain/core/tools";
import { createDeepAgent } from "deepagents";
import {
  anthropicPromptCachingMiddleware,
  createAgent,
  createMiddleware,
  dynamicSystemPromptMiddleware,
  llmToolSelectorMiddleware,
  modelFallbackMiddleware,
  modelRefusalMiddleware,
  modelRetryMiddleware,
  modelRouterMiddleware,
  providerStrategy,
  providerToolSearchMiddleware,
  summarizationMiddleware,
  toolStrategy,
} from "langchain";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { traitsOf } from "../../../workers/agent/models/model-traits.ts";
import { eventsOf, note, notesConfig, notesOf } from "../../support/notes.ts";
import { agent, oneNode, startModelFleet, startProviders } from "./rig.ts";

const { openAi, claude, gemini, ownOpenAi, ownClaude, requestCount } = await startProviders();

const fleetClaude = { name: "anthropic:claude-haiku-4-5", baseUrl: claude.url, contextTokens: 2_000 };
const providers = {
  chat: [openAi, { name: "openai:scripted", baseUrl: openAi.url }],
  responses: [openAi, { name: "openai:gpt-4o", baseUrl: openAi.url, api: "responses" }],
  anthropic: [claude, fleetClaude],
  "old-anthropic": [claude, { name: "anthropic:claude-3-haiku-20240307", baseUrl: claude.url }],
  gemini: [gemini, { name: "google:gemini-3-flash", baseUrl: gemini.url }],
  langchain: [openAi, ownOpenAi()],
  offline: [undefined, "offline"],
} as const;

const Saved = z.object({ saved: z.string() });
const formats = { provider: () => providerStrategy(Saved), tool: () => toolStrategy(Saved), bare: () => Saved };
const noting = { calls: [{ name: "note", arguments: { text: "Milk" } }] };

const formatted = Object.entries(providers).flatMap(([provider, [, model]]) =>
  Object.entries(formats).flatMap(([format, responseFormat]) =>
    [[], [note]].map((own) =>
      agent(`${provider}-${format}-${own.length}`, {
        model,
        tools: own,
        offline: ({ offered, results }) =>
          offered.includes("note") && results.length === 0
            ? { calls: [{ tool: "note", arguments: { text: "Milk" } }] }
            : { calls: [{ tool: offered.at(-1), arguments: { saved: "Milk" } }] },
        graph: ({ model: given, tools }) => createAgent({ model: given, tools, responseFormat: responseFormat() }),
        output: ({ structuredResponse }) => structuredResponse.saved,
      }),
    ),
  ),
);

const withSettings = (modelSettings: Record<string, unknown>) =>
  createMiddleware({ name: "settings", wrapModelCall: (request, next) => next({ ...request, modelSettings }) });
const errors: unknown[] = [];
const watching = createMiddleware({
  name: "watching",
  wrapModelCall: async (request, next) =>
    Promise.resolve(next(request)).catch((error) => (errors.push(error), Promise.reject(error))),
});
const classifier = RunnableLambda.from(({ state }) => ({ choices: { model_route: { choice: state.text } } }));
const unused = tool(() => "", { name: "unused", description: "Is of no use", schema: z.object({}) });

/** By the name of an agent, its middleware. Each is there on the fleet's Claude and on the graph's own. */
const middleware = {
  caching: () => [
    anthropicPromptCachingMiddleware({ ttl: "1h", minMessagesToCache: 1, unsupportedModelBehavior: "raise" }),
  ],
  fallback: () => [modelFallbackMiddleware(ownOpenAi())],
  retry: () => [modelRetryMiddleware({ maxRetries: 1, initialDelayMs: 0 })],
  "retry-or-throw": () => [modelRetryMiddleware({ maxRetries: 1, initialDelayMs: 0, onFailure: "error" })],
  refusal: () => [watching, modelRefusalMiddleware()],
  router: (model) => [
    modelRouterMiddleware({
      instructions: "Choose",
      classifier,
      choices: { easy: { model: ownOpenAi(), criteria: "Easy" }, hard: { model, criteria: "Hard" } },
    }),
  ],
  summary: (model) => [summarizationMiddleware({ model, trigger: { fraction: 0.1 }, keep: { messages: 1 } })],
  selector: () => [llmToolSelectorMiddleware({ maxTools: 1 })],
  search: () => [providerToolSearchMiddleware({ searchableTools: ["unused"] })],
  prompt: () => [dynamicSystemPromptMiddleware((state) => `There are ${state.messages.length} messages.`)],
  settings: () => [withSettings({ headers: { "x-team": "blue" }, stop: ["END"] })],
};
const smallClaude = () => Object.defineProperty(ownClaude(), "profile", { value: { maxInputTokens: 2_000 } });
const withMiddleware = Object.entries(middleware).flatMap(([name, list]) =>
  ["fleet", "own"].map((whose) =>
    agent(`${whose}-${name}`, {
      model: fleetClaude,
      tools: [note],
      graph({ model: fleets, tools }) {
        const model = whose === "own" ? smallClaude() : fleets;
        return createAgent({ model, tools: [...tools, unused], middleware: list(model) });
      },
    }),
  ),
);

const tuned = { temperature: 0.25, maxTokens: 321, parallel_tool_calls: false, seed: 7 };
const fleet = await startModelFleet(
  {
    ...notesConfig,
    agents: [
      ...formatted,
      ...withMiddleware,
      ...Object.entries(providers).map(([name, [, model]]) =>
        agent(`tuned-${name}`, {
          model,
          tools: [note],
          graph: (parts) => createAgent({ model: parts.model, tools: parts.tools, middleware: [withSettings(tuned)] }),
        }),
      ),
      agent("mistuned", {
        graph: ({ model }) => createAgent({ model, middleware: [withSettings({ temperature: "hot" })] }),
      }),
      agent("catches", {
        model: fleetClaude,
        ...oneNode(async ({ model }) => {
          const reply = await model.invoke("First").catch(() => ({ text: "Caught" }));
          const inner = await createAgent({ model })
            .invoke({ messages: "Second" })
            .catch(() => ({ messages: [{ text: "Caught" }] }));
          return `${reply.text} ${inner.messages.at(-1).text}`;
        }),
      }),
      agent("deep", {
        model: { ...fleetClaude, contextTokens: undefined },
        graph: ({ model }) => createDeepAgent({ model }),
      }),
      agent("with-fallbacks", {
        model: fleetClaude,
        run: async (ctx) => (await ctx.model.withFallbacks([ownOpenAi()]).invoke("Hi")).text,
      }),
    ],
  },
  requestCount,
);
const { client, run, runEnds, expectReplay } = fleet;
const overloaded = { error: { status: 529, message: "Overloaded" } };

describe.each(Object.entries(providers))("responseFormat on %s", (provider, [server]) => {
  test.each(Object.keys(formats).flatMap((format) => [0, 1].map((tools) => [format, tools] as const)))(
    "by %s, beside %i tools",
    async (format, tools) => {
      server?.script(({ tools: offered, results }) =>
        offered.includes("note") && results.length === 0
          ? noting
          : { calls: [{ name: offered.find((name) => name !== "note") ?? "extract", arguments: { saved: "Milk" } }] },
      );
      const task = await run(`${provider}-${format}-${tools}`);
      expect({ text: task.text, error: task.error }).toEqual({ text: "Milk", error: null });
      expect(await notesOf(fleet, task.id)).toHaveLength(tools);
      await expectReplay(task);
      if (!server) return;

      expect([server.requests.length, server.refusals()]).toEqual([tools + 1, []]);
      const [first, last] = [server.requests[0], server.requests.at(-1)];
      const takesSchema = format === "provider" && !["old-anthropic", "langchain"].includes(provider);
      expect(Object.keys(last.schema?.properties ?? {})).toEqual(takesSchema ? ["saved"] : []);
      expect(JSON.stringify(first.body)).toContain('"saved"');
      // Or no provider's cache would ever be hit.
      expect(last.tools).toEqual(first.tools);
    },
  );
});

test("a server that refuses a schema is given it as a tool", async () => {
  openAi.script(({ schema, tools }) =>
    schema
      ? { error: { status: 400, message: "response_format is not supported" } }
      : { calls: [{ name: tools[0], arguments: { saved: "Milk" } }] },
  );
  expect((await run("chat-provider-0")).text).toBe("Milk");
});

describe.each(["fleet", "own"])("on the %s model", (whose) => {
  test("prompt caching sends its TTL, and cached tokens are counted", async () => {
    claude.script([{ text: "Hello", tokens: { cached: 6, cacheWrite: 3 } }]);
    const task = await run(`${whose}-caching`);
    expect(task).toMatchObject({ text: "Hello", usage: { inputTokens: 11, cachedTokens: 6 } });
    const marks = JSON.stringify(claude.requests[0].body).match(/"cache_control":\{.*?\}/g);
    expect(new Set(marks)).toEqual(new Set(['"cache_control":{"type":"ephemeral","ttl":"1h"}']));
    await expectReplay(task);
  });

  test("modelFallback answers in an outage", async () => {
    claude.script(() => overloaded);
    openAi.script(["From the fallback"]);
    const task = await run(`${whose}-fallback`);
    expect([task.text, await runEnds(task)]).toEqual(["From the fallback", ["completed"]]);
    await expectReplay(task);
  });

  test("an outage of the fallback too is waited out", async () => {
    claude.script([overloaded, "Back"]);
    openAi.script([overloaded]);
    const task = await run(`${whose}-fallback`);
    expect([task.text, await runEnds(task)]).toEqual(["Back", ["outage", "completed"]]);
    await expectReplay(task);
  });

  test("modelRetry tries an outage again, and not a refused key", async () => {
    claude.script([overloaded, "Hello"]);
    const retried = await run(`${whose}-retry`);
    expect([retried.text, await runEnds(retried)]).toEqual(["Hello", ["completed"]]);
    await expectReplay(retried);

    claude.script(() => ({ error: { status: 401 } }));
    const refused = await run(`${whose}-retry`);
    expect(refused.text).toContain("Model call failed after 1 attempt");
    await expectReplay(refused);
  });

  test("an outage that modelRetry gives up on is waited out", async () => {
    claude.script([overloaded, overloaded, "Back"]);
    const task = await run(`${whose}-retry-or-throw`);
    expect([task.text, await runEnds(task)]).toEqual(["Back", ["outage", "completed"]]);
  });

  test("a refusal and a prompt that is too long are LangChain's errors, and end the task at once", async () => {
    claude.script(() => ({ text: "No", filtered: true }));
    const refused = await run(`${whose}-refusal`);
    expect([refused.error?.code, claude.requests.length]).toEqual(["model_refused", 1]);
    expect(errors.at(-1)).toBeInstanceOf(ModelRefusalError);

    claude.script(() => ({ error: { status: 400, message: "prompt is too long" } }));
    expect((await run(`${whose}-refusal`)).error?.code).toBe("prompt_too_long");
    expect(errors.at(-1)).toBeInstanceOf(ContextOverflowError);
  });

  test("modelRouter chooses between it and another", async () => {
    claude.script(["Thought through"]);
    openAi.script(["Quick"]);
    const tasks = [await run(`${whose}-router`, "easy"), await run(`${whose}-router`, "hard")];
    expect(tasks.map(({ text, usage }) => [text, usage.modelCalls])).toEqual([
      ["Quick", 1],
      ["Thought through", 1],
    ]);
  });

  test("summarization begins at a fraction of the window, and an outage is not taken for the summary", async () => {
    claude.script(["Short", "Long ".repeat(200), overloaded, "The gist", "Last"]);
    const { contextId } = await run(`${whose}-summary`, "One");
    await run(`${whose}-summary`, "Two", contextId);
    expect(claude.requests).toHaveLength(2);
    expect(await run(`${whose}-summary`, "Three", contextId)).toMatchObject({ text: "Last", usage: { modelCalls: 2 } });
    const sent = JSON.stringify(claude.requests.at(-1).body.messages);
    expect([sent.includes("The gist"), sent.includes("Long")]).toEqual([true, false]);
  });

  test("llmToolSelector narrows the tools", async () => {
    claude.script([{ calls: [{ name: "extract", arguments: { tools: ["note"] } }] }, "Hello"]);
    const task = await run(`${whose}-selector`);
    expect(task).toMatchObject({ text: "Hello", usage: { modelCalls: 2 } });
    expect(claude.requests[1].tools).toEqual(["note"]);
    await expectReplay(task);
  });

  test("dynamicSystemPrompt is asked for each call", async () => {
    claude.script([noting, "Saved"]);
    await expectReplay(await run(`${whose}-prompt`));
    expect(claude.requests.map(({ system }) => /\d+/.exec(system)?.[0])).toEqual(["1", "3"]);
  });

  test("modelSettings reach the provider", async () => {
    claude.script(["Hello"]);
    await run(`${whose}-settings`);
    expect(claude.requests).toMatchObject([{ headers: { "x-team": "blue" }, body: { stop_sequences: ["END"] } }]);
  });
});

test("providerToolSearch works on a graph's own model, and the fleet's says that it cannot", async () => {
  claude.script(["Hello"]);
  await expectReplay(await run("own-search"));
  expect(claude.requests[0].body.tools).toMatchObject([{}, { defer_loading: true }, { name: "tool_search_tool_bm25" }]);
  const refused = await run("fleet-search");
  expect(refused.error).toEqual({ code: "model_request", message: expect.stringContaining("providerToolSearch") });
  expect(await runEnds(refused)).toEqual(["failed"]);
});

test.each([
  ["chat", { temperature: 0.25, max_tokens: 321, parallel_tool_calls: false }],
  ["responses", { temperature: 0.25, max_output_tokens: 321, parallel_tool_calls: false }],
  ["anthropic", { temperature: 0.25, max_tokens: 321, tool_choice: { disable_parallel_tool_use: true } }],
  ["gemini", { generationConfig: { temperature: 0.25, maxOutputTokens: 321 } }],
  ["langchain", { parallel_tool_calls: false, seed: 7 }],
] as const)("modelSettings on %s are sent in its own words, or else named", async (name, body) => {
  const [server] = providers[name];
  server.script(["Hello"]);
  const { id } = await run(`tuned-${name}`);
  expect(server.requests[0].body).toMatchObject(body);
  const thoughts = (await eventsOf(client, id)).flatMap(({ type, data }) => (type === "thought" ? data.text : []));
  expect(thoughts.map((text) => /does not know: (.*?)\./.exec(text)?.[1])).toEqual(
    name === "langchain" ? [] : ["seed"],
  );
});

test("a setting of the wrong type fails the task by its name", async () => {
  expect((await run("mistuned")).error).toEqual({
    code: "model_request",
    message: expect.stringContaining("temperature"),
  });
});

test("no catch sees an outage of the fleet's model, around the model or around createAgent", async () => {
  claude.script([overloaded, "One", overloaded, "Two"]);
  const task = await run("catches");
  expect([task.text, await runEnds(task)]).toEqual(["One Two", ["outage", "outage", "completed"]]);
});

test("deepagents takes the fleet's Claude for one, and its sub-agent's outage is waited out", async () => {
  const task = { name: "task", arguments: { description: "Look", subagent_type: "general-purpose" } };
  claude.script([{ calls: [task] }, overloaded, "Found", "Done"]);
  const done = await run("deep");
  expect([done.text, await runEnds(done)]).toEqual(["Done", ["outage", "completed"]]);
  expect(claude.requests.at(-1).results).toEqual(["Found"]);
  expect(JSON.stringify(claude.requests[0].body)).toContain('"ttl":"5m"');
});

test("withFallbacks on the fleet's model sees its outage", async () => {
  claude.script(() => overloaded);
  openAi.script(["From the fallback"]);
  expect((await run("with-fallbacks")).text).toBe("From the fallback");
});

test("a model's profile has the part of its window that a prompt may fill, by its option or by its name", () => {
  const windowOf = (choice) => traitsOf(choice, "offline").profile().maxInputTokens;
  const choices = [fleetClaude, providers.responses[1], providers.chat[1], ownClaude(), undefined];
  expect(choices.map(windowOf)).toEqual([1_500, 96_000, undefined, 150_000, 750_000]);
});
