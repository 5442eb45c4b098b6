import {
  Annotation,
  Command,
  entrypoint,
  interrupt,
  MemorySaver,
  Overwrite,
  Send,
  START,
  StateGraph,
  task,
  UntrackedValueChannel,
  type LangGraphRunnableConfig,
} from "@langchain/langgraph";
import { DeltaChannel, LastValue, Topic } from "@langchain/langgraph/channels";
import { DeltaSnapshot, InMemoryCache, type CheckpointTuple } from "@langchain/langgraph-checkpoint";
import { describe, expect, test, vi } from "vitest";
import * as internals from "../../shared/checkpoints/langgraph-internals.ts";

const State = Annotation.Root({
  text: Annotation<string>,
  seen: Annotation<string[]>({ reducer: (all, more) => [...all, ...more], default: () => [] }),
});
const thread = { configurable: { thread_id: "thread" } };
const UUID = /^[\da-f-]{36}$/;

/** The message of a failed assertion. */
function changed(...names: (keyof typeof internals)[]): string {
  return `LangGraph no longer behaves as ${names.join(" and ")} in shared/checkpoints/langgraph-internals.ts says`;
}

function oneNode(node: (state: typeof State.State, config: LangGraphRunnableConfig) => typeof State.Update) {
  return new StateGraph(State).addNode("only", node).addEdge(START, "only");
}

/** Oldest first. */
async function checkpointsIn(saver: MemorySaver) {
  const tuples: CheckpointTuple[] = [];
  for await (const tuple of saver.list(thread)) tuples.unshift(tuple);
  return tuples;
}

/** What a node's scratchpad holds at this moment. */
function scratchpadOf({ configurable }: LangGraphRunnableConfig): Record<string, unknown> {
  return structuredClone({
    counter: configurable?.[internals.SCRATCHPAD_KEY]?.[internals.INTERRUPT_COUNTER],
    answers: configurable?.[internals.SCRATCHPAD_KEY]?.[internals.RESUME_VALUES],
  });
}

describe("channels", () => {
  test("the input waits in one channel, and the next node is named by another", async () => {
    const checkpointer = new MemorySaver();
    await oneNode(() => ({}))
      .compile({ checkpointer })
      .invoke({ text: "hi" }, thread);
    const [input, first] = (await checkpointsIn(checkpointer)).map(({ checkpoint }) => checkpoint.channel_values);
    expect(input?.[internals.START_CHANNEL], changed("START_CHANNEL")).toEqual({ text: "hi" });
    expect(Object.keys(first ?? {}), changed("TRIGGER_PREFIX")).toContain(`${internals.TRIGGER_PREFIX}only`);
  });

  test("a Send waits in a channel, with the name of its node", async () => {
    const checkpointer = new MemorySaver();
    await new StateGraph(State)
      .addNode("each", () => ({}))
      .addConditionalEdges(START, () => [new Send("each", { text: "one" })])
      .compile({ checkpointer })
      .invoke({ text: "hi" }, thread);
    const sends = (await checkpointsIn(checkpointer))[1]?.checkpoint.channel_values[internals.SENDS_CHANNEL];
    expect([sends].flat(2), changed("SENDS_CHANNEL")).toMatchObject([{ node: "each" }]);
  });

  test("an interrupt is a pending write, and is in the graph's result with an id", async () => {
    const checkpointer = new MemorySaver();
    const graph = oneNode(() => ({ text: interrupt("Sure?") })).compile({ checkpointer });
    const result = await graph.invoke({ text: "hi" }, thread);
    const written = (await checkpointer.getTuple(thread))?.pendingWrites?.map(([, channel]) => channel);
    expect(written, changed("INTERRUPT_CHANNEL")).toEqual([internals.INTERRUPT_CHANNEL]);
    expect(result, changed("INTERRUPT_CHANNEL")).toMatchObject({
      [internals.INTERRUPT_CHANNEL]: [{ id: expect.any(String), value: "Sure?" }],
    });
  });

  test("the patterns tell LangGraph's channels from the fields of the state", () => {
    const { channels } = new StateGraph(State)
      .addNode("left", () => ({}))
      .addNode("right", () => ({}))
      .addNode("both", () => ({}))
      .addEdge(START, "left")
      .addEdge(START, "right")
      .addEdge(["left", "right"], "both")
      .compile();
    const outside = (pattern: string) => Object.keys(channels).filter((name) => !new RegExp(pattern).test(name));
    expect(outside(internals.INTERNAL_CHANNELS), changed("INTERNAL_CHANNELS")).toEqual(["text", "seen"]);
    expect(outside(internals.CONTROL_CHANNELS), changed("CONTROL_CHANNELS")).toEqual([
      "text",
      "seen",
      expect.stringMatching(/^join:/),
    ]);
  });

  test("the functional API keeps its state in a channel", async () => {
    const checkpointer = new MemorySaver();
    await entrypoint({ name: "echo", checkpointer }, (text: string) => text).invoke("hi", thread);
    const values = (await checkpointer.getTuple(thread))?.checkpoint.channel_values;
    expect(values?.[internals.PREVIOUS_CHANNEL], changed("PREVIOUS_CHANNEL")).toBe("hi");
  });

  test("a channel is marked as one, and names its kind", () => {
    const { seen } = oneNode(() => ({})).compile().channels;
    const delta = new DeltaChannel<string[], string[]>((all, more) => [...all, ...more.flat()]);
    expect(seen, changed("CHANNEL_MARK")).toHaveProperty(internals.CHANNEL_MARK);
    expect(delta[internals.CHANNEL_KIND], changed("CHANNEL_KIND", "DELTA_KIND")).toBe(internals.DELTA_KIND);
    const kinds = [seen, delta, new Topic()].map((channel) => channel?.[internals.CHANNEL_KIND]);
    expect(kinds, changed("REDUCING_KINDS")).toEqual(internals.REDUCING_KINDS);
    expect(kinds, changed("REDUCING_KINDS")).not.toContain(new LastValue()[internals.CHANNEL_KIND]);
  });
});

describe("a node's config", () => {
  test("a checkpointer in the config wins over the one that the graph was compiled with", async () => {
    const [compiled, given] = [new MemorySaver(), new MemorySaver()];
    const configurable = { ...thread.configurable, [internals.CHECKPOINTER_KEY]: given };
    await oneNode(() => ({}))
      .compile({ checkpointer: compiled })
      .invoke({ text: "hi" }, { configurable });
    expect(await checkpointsIn(given), changed("CHECKPOINTER_KEY")).not.toEqual([]);
    expect(await checkpointsIn(compiled), changed("CHECKPOINTER_KEY")).toEqual([]);
  });

  test("the scratchpad holds the node's input", async () => {
    let input: unknown;
    const graph = oneNode((_state, { configurable }) => {
      input = configurable?.[internals.SCRATCHPAD_KEY]?.[internals.NODE_INPUT];
      return {};
    });
    await graph.compile().invoke({ text: "hi" });
    expect(input, changed("SCRATCHPAD_KEY", "NODE_INPUT")).toEqual({ text: "hi", seen: [] });
  });

  test("the scratchpad counts interrupts, and holds their answers", async () => {
    const seen: unknown[] = [];
    const graph = oneNode((_state, config) => {
      seen.push(scratchpadOf(config).counter);
      try {
        return { text: interrupt("Sure?") };
      } finally {
        seen.push(scratchpadOf(config));
      }
    }).compile({ checkpointer: new MemorySaver() });
    await graph.invoke({ text: "hi" }, thread);
    await graph.invoke(new Command({ resume: "yes" }), thread);
    expect(seen, changed("INTERRUPT_COUNTER", "NO_INTERRUPT_YET", "RESUME_VALUES")).toEqual([
      internals.NO_INTERRUPT_YET,
      { counter: 0, answers: [] },
      internals.NO_INTERRUPT_YET,
      { counter: 0, answers: ["yes"] },
    ]);
  });

  test("each try of a node has the same scratchpad, and begins by resetting its counter", async () => {
    const scratchpads = new Set<unknown>();
    const counters: unknown[] = [];
    const flaky = (_state: unknown, { configurable }: LangGraphRunnableConfig) => {
      const scratchpad = configurable?.[internals.SCRATCHPAD_KEY];
      scratchpads.add(scratchpad);
      counters.push(scratchpad[internals.INTERRUPT_COUNTER]);
      scratchpad[internals.INTERRUPT_COUNTER] = 7;
      if (counters.length === 1) throw new Error("Not yet");
      return {};
    };
    await new StateGraph(State)
      .addNode("flaky", flaky, { retryPolicy: { initialInterval: 1, jitter: false, logWarning: false } })
      .addEdge(START, "flaky")
      .compile()
      .invoke({ text: "hi" });
    expect(scratchpads.size, changed("SCRATCHPAD_KEY")).toBe(1);
    expect(counters, changed("NO_INTERRUPT_YET")).toEqual([internals.NO_INTERRUPT_YET, internals.NO_INTERRUPT_YET]);
  });
});

describe("an invocation", () => {
  test("LangGraph's own classes and its untracked channel are marked", () => {
    const marks = [new Send("a", 1), new Command({}), new Overwrite(1), new DeltaSnapshot(1)].map((value) =>
      Reflect.get(value, internals.CLASS_MARK),
    );
    expect(marks, changed("CLASS_MARK")).toEqual(["Send", "Command", "Overwrite", "DeltaSnapshot"]);
    expect(new UntrackedValueChannel()[internals.CHANNEL_KIND], changed("UNTRACKED_KIND")).toBe(
      internals.UNTRACKED_KIND,
    );
  });

  test("a graph settles its options and runs a loop, which is shown each task() and its writes", async () => {
    const [checkpointer, cache] = [new MemorySaver(), new InMemoryCache()];
    const inner = oneNode(() => ({})).compile();
    let scratchpad: unknown;
    const graph = entrypoint({ name: "flow", checkpointer, cache }, async (_text: string, { configurable }) => {
      scratchpad = configurable?.[internals.SCRATCHPAD_KEY];
      await inner.invoke({ text: "hi" });
      return task("inner", async () => "result")();
    });
    type Methods = Record<string, (...given: never[]) => unknown>;
    const methods = graph as unknown as Methods;
    const settle = vi.spyOn(methods, internals.SETTLE_OPTIONS);
    const runLoop = methods[internals.RUN_LOOP]!.bind(graph);
    const spies: { mock: { calls: unknown[][] } }[] = [];
    methods[internals.RUN_LOOP] = (given: { loop: Methods }) => {
      spies.push(vi.spyOn(given.loop, internals.SCHEDULE_CALL), vi.spyOn(given.loop, internals.STORE_WRITES));
      return runLoop(given as never);
    };
    await graph.invoke("hi", thread);

    expect(settle.mock.results[0]?.value, changed("SETTLE_OPTIONS")).toEqual(
      expect.arrayContaining([checkpointer, cache]),
    );
    const [scheduled, stored] = spies.map(({ mock }) => mock.calls);
    expect(scheduled, changed("RUN_LOOP", "SCHEDULE_CALL")).toMatchObject([[{ name: "flow" }, 0, { name: "inner" }]]);
    expect(
      stored?.map(([, writes]) => writes),
      changed("STORE_WRITES", "RETURN_CHANNEL", "RESULT_CHANNEL"),
    ).toEqual([[[internals.RETURN_CHANNEL, "result"]], expect.arrayContaining([[internals.RESULT_CHANNEL, "result"]])]);
    expect(scratchpad, changed("SUBGRAPH_COUNTER", "CALL_COUNTER")).toMatchObject({
      [internals.SUBGRAPH_COUNTER]: 1,
      [internals.CALL_COUNTER]: 1,
    });
  });
});

describe("namespaces", () => {
  /** Runs the node "only" in a subgraph, which is the node "outer". */
  async function nested(options: { checkpointer?: true }) {
    const checkpointer = new MemorySaver();
    let configurable: LangGraphRunnableConfig["configurable"];
    const inner = oneNode((_state, config) => ((configurable = config.configurable), {})).compile(options);
    const graph = new StateGraph(State).addNode("outer", inner).addEdge(START, "outer").compile({ checkpointer });
    await graph.invoke({ text: "hi" }, thread);
    const tuples = await checkpointsIn(checkpointer);
    const subgraph: string = tuples.map(({ config }) => config.configurable?.checkpoint_ns).find(Boolean);
    return { configurable, tuples, subgraph };
  }

  test("a node's namespace has the name and the graph task of each node around it", async () => {
    const { configurable, tuples, subgraph } = await nested({});
    const namespace: string = configurable?.checkpoint_ns;
    const message = changed("NAMESPACE_SEPARATOR", "GRAPH_TASK_SEPARATOR");
    const parts = namespace
      .split(internals.NAMESPACE_SEPARATOR)
      .map((part) => part.split(internals.GRAPH_TASK_SEPARATOR));
    expect(parts, message).toEqual([
      ["outer", expect.stringMatching(UUID)],
      ["only", expect.stringMatching(UUID)],
    ]);
    expect(internals.nodesIn(namespace), message).toEqual(["outer", "only"]);
    expect([internals.isWithin(namespace, subgraph), internals.isWithin(subgraph, namespace)], message).toEqual([
      true,
      false,
    ]);
    const writers = new Set(tuples.flatMap(({ pendingWrites = [] }) => pendingWrites.map(([graphTask]) => graphTask)));
    expect(
      [...writers].filter((id) => internals.hasGraphTask(namespace, id)),
      message,
    ).toHaveLength(2);
  });

  test.each([
    { kind: "starts afresh in each call", options: {}, perCall: true },
    { kind: "keeps its own state", options: { checkpointer: true as const }, perCall: false },
  ])("the namespace of a subgraph shows that it $kind", async ({ options, perCall }) => {
    const { subgraph } = await nested(options);
    expect(internals.nodesIn(subgraph), changed("nodesIn")).toEqual(["outer"]);
    expect(internals.isPerCall(subgraph), changed("isPerCall")).toBe(perCall);
    expect(new RegExp(internals.PER_CALL_NAMESPACE).test(subgraph), changed("PER_CALL_NAMESPACE")).toBe(perCall);
  });

  test("a node is told the current checkpoint of each graph around it", async () => {
    const { configurable, tuples, subgraph } = await nested({});
    const beforeFirstNode = tuples.filter(({ metadata }) => metadata?.step === 0);
    const expected = beforeFirstNode.map(({ config, checkpoint }) => [
      config.configurable?.checkpoint_ns,
      checkpoint.id,
    ]);
    const map = configurable?.[internals.CHECKPOINT_MAP_KEY];
    expect(Object.keys(map ?? {}), changed("CHECKPOINT_MAP_KEY")).toEqual(["", subgraph]);
    expect(map, changed("CHECKPOINT_MAP_KEY")).toEqual(Object.fromEntries(expected));
  });
});
