import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent } from "langchain";
import { afterAll, describe, expect, it } from "vitest";
import { defineAgent, defineRemoteAgent, TaskError, type AgentContext } from "../../sdk/index.ts";
import { modestWrites } from "../../workers/agent/run/modest-writes.ts";
import { hostedModel } from "../models/hosted-model.ts";
import { remoteAgent } from "../peers/remote-agent.ts";
import { startTestFleet } from "../support/fleet.ts";
import { dataEvent } from "../support/scripted-model.ts";
import { costOf, png } from "./meter.ts";

const MB = 1_000_000;
const text = (bytes: number) => "word ".repeat(bytes / 5);
const huge = text(50 * MB);
const chunk = text(100_000);

function* endless(start: string, repeated: string) {
  yield start;
  for (;;) yield repeated;
}
const chat = (delta: object) => dataEvent({ choices: [{ index: 0, delta: { role: "assistant", ...delta } }] });
const call = (index: number, given: string) =>
  chat({ tool_calls: [{ index, id: `c${index}`, function: { name: "f", arguments: given } }] });
const manyCalls = Array.from({ length: 10_000 }, (_, index) => ({
  index,
  id: `c${index}`,
  function: { name: "f", arguments: "{}" },
}));
const claude = (block: object) =>
  dataEvent({ type: "message_start", message: { usage: { input_tokens: 1 } } }) +
  dataEvent({ type: "content_block_start", index: 0, content_block: block });
const claudeDelta = (delta: object) => dataEvent({ type: "content_block_delta", index: 0, delta });

/** By the first part of the path. */
const streams: Record<string, () => Iterable<string>> = {
  text: () => endless("", chat({ content: chunk })),
  reasoning: () => endless("", chat({ reasoning_content: chunk })),
  arguments: () => endless(call(0, '{"a":"'), chat({ tool_calls: [{ index: 0, function: { arguments: chunk } }] })),
  calls: () => [
    chat({ tool_calls: manyCalls }),
    dataEvent({ choices: [{ index: 0, delta: {}, finish_reason: "tool_calls" }] }),
    "data: [DONE]\n\n",
  ],
  event: () => endless("data: ", chunk),
  error: () => endless("", chunk),
  "claude-text": () => endless(claude({ type: "text", text: "" }), claudeDelta({ type: "text_delta", text: chunk })),
  "claude-arguments": () =>
    endless(
      claude({ type: "tool_use", id: "c", name: "f", input: {} }),
      claudeDelta({ type: "input_json_delta", partial_json: chunk }),
    ),
  "claude-event": () => endless("data: ", chunk),
};
let served = 0;
let open = 0;
const server = createServer((request, response) => {
  const name = request.url!.split("/")[1]!;
  served++;
  open++;
  response.writeHead(name === "error" ? 500 : 200, { "content-type": "text/event-stream" });
  void pipeline(Readable.from(streams[name]!()), response)
    .catch(() => {})
    .finally(() => open--);
});
await once(server.listen(0, "127.0.0.1"), "listening");
const urlOf = (name: string) => `http://127.0.0.1:${(server.address() as { port: number }).port}/${name}`;
const modelAt = (name: string) => ({
  name: name.startsWith("claude") ? "anthropic:m" : "openai:m",
  baseUrl: urlOf(name),
  apiKey: "key",
});

const ignoring = (act: () => void) => {
  try {
    act();
  } catch {}
};
const programs: Record<string, (ctx: AgentContext) => unknown> = {
  "returned answer": () => huge,
  "answer in characters of three bytes": () => "字".repeat(2 * MB),
  "streamed answer": (ctx) => {
    for (;;) ctx.write(chunk);
  },
  "answer whose refusal is caught": (ctx) => (ignoring(() => ctx.write(huge)), "Done"),
  "answer that is replaced": (ctx) => (ctx.write(text(3 * MB)), `Instead: ${text(3 * MB)}`),
  artifact: (ctx) => ctx.artifact({ name: "a", text: huge }),
  "artifact of many small values": (ctx) =>
    ctx.artifact({ name: "a", data: Array(1e5).fill(Array(1e5).fill("value")) }),
  thought: (ctx) => ctx.think(huge),
  step: (ctx) => ctx.step("load", () => ({ rows: [huge] })),
  question: (ctx) => ctx.ask("Which?", { data: text(300_000) }),
  "later question": async (ctx) => (await ctx.delegate("echo", "hi"), ctx.ask(text(300_000))),
  handoff: (ctx) => ctx.handoff("echo", text(300_000)),
  "child's input": (ctx) => ctx.delegate("echo", huge),
};

const file = { name: "scan.png", bytes: png(25 * 2 ** 20 - 16) };
const others: typeof programs = {
  async thoughts(ctx) {
    for (;;) ctx.think(chunk);
  },
  async "steps in a loop"(ctx) {
    for (let step = 0; step < 1_100; step++) await ctx.step(`step ${step}`, () => step);
    return String((await fleet.query("select from taskfleet.spans where task_id = $1 limit 1", [ctx.taskId])).length);
  },
  async "caught step"(ctx) {
    const code = await ctx
      .step("load", () => (computed++, huge))
      .catch((error) => error instanceof TaskError && error.code);
    await ctx.delegate("echo", "hi");
    return code;
  },
  async "many artifacts"(ctx) {
    let count = 0;
    const attach = () => ctx.artifact({ name: "progress", data: count });
    await ctx.step("first", () => {
      for (; count < 9_999; count++) attach();
    });
    await ctx.delegate("echo", "hi");
    for (count = 9_999; ; count++) attach();
  },
  "large file": (ctx) => (ctx.artifact({ name: "scan", file }), "Done"),
};
let computed = 0;

const State = Annotation.Root({ value: Annotation<unknown> });
const graphOf = (node: () => unknown) => () =>
  new StateGraph(State)
    .addNode("node", () => ({ value: node() }))
    .addEdge(START, "node")
    .compile();
const graphs = {
  state: graphOf(() => huge),
  "state-set": graphOf(() => new Set([huge])),
  interrupt: graphOf(() => interrupt(text(300_000))),
};
const ownModel = (name: string) => () =>
  createAgent({
    model: new ChatOpenAI({ apiKey: "key", model: "m", configuration: { baseURL: urlOf(name) } }),
    tools: [],
  });

const remote = remoteAgent();
await remote.start();
const fleet = await startTestFleet({
  agents: [
    defineAgent({ name: "echo", description: "Echoes", run: async ({ text }) => text }),
    defineAgent({
      name: "program",
      description: "Runs a program",
      delegates: ["echo"],
      handoffs: ["echo"],
      run: async (ctx) => (await { ...programs, ...others }[ctx.text]!(ctx)) as string,
    }),
    ...Object.entries(graphs).map(([name, graph]) =>
      defineAgent({ name, description: name, graph, input: () => ({}), output: () => "Done" }),
    ),
    ...["text", "calls"].map((name) =>
      defineAgent({ name: `instructed-${name}`, description: name, instructions: "Help.", model: modelAt(name) }),
    ),
    ...["text", "arguments"].map((name) =>
      defineAgent({ name: `own-${name}`, description: name, graph: ownModel(name) }),
    ),
    defineRemoteAgent({ name: "remote", card: remote.url, headers: { "x-key": "secret" } }),
  ],
});
afterAll(async () => {
  await fleet.stop();
  server.closeAllConnections();
  await Promise.all([remote.stop(), once(server.close(), "close")]);
});

async function expectRefused(agent: string, text = "Go", mostStored = 5 * MB) {
  const { stored } = await costOf(fleet, async () => {
    const { state, error, attempts } = await fleet.client.submit({ agent, text, wait: true });
    expect({ state, error, attempts }).toEqual({
      state: "failed",
      error: { code: "too_large", message: expect.stringMatching(/may have at most [\d,]+ \w+/) },
      attempts: 1,
    });
  });
  expect(stored).toBeLessThan(mostStored);
}

describe("a task fails at once, and stores little", () => {
  it.for(Object.keys(programs))("for too large a value: %s", (name) => expectRefused("program", name));
  it.for(Object.keys(graphs))("for too large a graph's %s", (agent) => expectRefused(agent));
  it("for thoughts without end", () => expectRefused("program", "thoughts", MB));
  it.for(["instructed-text", "instructed-calls", "own-text", "own-arguments"])("for the model of %s", (agent) =>
    expectRefused(agent, "Go", 10 * MB),
  );

  it("for a remote agent's endless reply", async () => {
    const body = () => new ReadableStream({ pull: (stream) => stream.enqueue(Buffer.from(`${" ".repeat(MB)}\n`)) });
    remote.intercept = () => new Response(body(), { headers: { "content-type": "application/json" } });
    await expectRefused("remote");
  });
});

it.for(Object.keys(streams))("hangs up on a model's %s, and does not ask again", async (name) => {
  served = 0;
  await expect(hostedModel({ model: modelAt(name) }).model.invoke("Hi")).rejects.toMatchObject({ code: "too_large" });
  await expect.poll(() => open).toBe(0);
  expect(served).toBe(1);
});

it("gives a replay the refusal of a step that the code caught", async () => {
  expect((await fleet.client.submit({ agent: "program", text: "caught step", wait: true })).text).toBe("too_large");
  expect(computed).toBe(1);
});

it("counts the artifacts of a task's earlier runs, and those that were replaced", async () => {
  const task = await fleet.client.submit({ agent: "program", text: "many artifacts", wait: true });
  expect(task).toMatchObject({ error: { code: "too_large" }, artifacts: [{ data: 9_999 }] });
});

it("takes a file of 25 MiB as an artifact", async () => {
  const { artifacts } = await fleet.client.submit({ agent: "program", text: "large file", wait: true });
  expect(artifacts[0]?.file?.bytes === file.bytes).toBe(true);
});

it("stores steps while a loop makes them, though it never waits", async () => {
  expect((await fleet.client.submit({ agent: "program", text: "steps in a loop", wait: true })).text).toBe("1");
});

it("splits a large write, and keeps for the last the rows that belong together", () => {
  const row = (name: string) => ({ statement: { name, text: "", last: false, packed: [] }, row: { name } });
  const events = [...Array(2_500).fill("Hm"), text(3 * MB), "Hm"].map((text) => ({
    type: "thought" as const,
    data: { text },
  }));
  const rows = Array(1_500).fill(row("step"));
  const writes = modestWrites({ pieces: [row("piece")], events, spans: [], notes: [], rows, usage: null });
  expect(writes.map((write) => [write.events.length, write.rows.length])).toEqual([
    [999, 1],
    [1_000, 0],
    [501, 0],
    [1, 0],
    [1, 1_500],
  ]);
  expect(writes.flatMap((write) => write.events)).toEqual(events);
});
