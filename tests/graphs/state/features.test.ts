import {
  Annotation,
  Command,
  interrupt,
  MemorySaver,
  Overwrite,
  ReducedValue,
  Send,
  START,
  StateGraph,
  StateSchema,
  task,
  entrypoint,
} from "@langchain/langgraph";
import { createAgent } from "langchain";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { stepLimitOf } from "../../../workers/agent/langgraph/graph-shape.ts";
import { defineTool } from "../../../sdk/index.ts";
import { gate, note, notesOf } from "../../support/notes.ts";
import { Log, oneNode, quickRetry, sharedFleet } from "./rig.ts";

const { declare, answer, fleet } = sharedFleet();
const line = (text: string) => () => ({ log: [text] });
const asks = () => ({ log: [String(interrupt("Now?"))] });

/** A function that throws the first time in each task. */
function failingOnce() {
  const failed = new Set<string>();
  return (taskId: string): void => {
    if (failed.has(taskId)) return;
    failed.add(taskId);
    throw new Error("Not yet");
  };
}

describe("a retry policy repeats no write and no question", () => {
  const [inNode, inSubgraph, afterSubgraph, inTask, afterTask] = Array.from({ length: 5 }, failingOnce);
  const cases = {
    "in a node": declare("retries", ({ context }) =>
      oneNode(
        async () => {
          await context().call(note, { text: "once" });
          const said = interrupt("Now?");
          inNode!(context().taskId);
          return said;
        },
        { retryPolicy: quickRetry },
      ).compile(),
    ),
    "in a subgraph of the node": declare("retries-subgraph", ({ context }) => {
      const inner = oneNode(async () => {
        await context().call(note, { text: "once" });
        inSubgraph!(context().taskId);
        return interrupt("Now?");
      }).compile();
      return oneNode(async () => (await inner.invoke({})).log, { retryPolicy: quickRetry }).compile();
    }),
    "in a subgraph that had ended": declare("retries-after", ({ context }) => {
      const inner = oneNode(async () => (await context().call(note, { text: "once" }), "yes")).compile();
      const node = async () => {
        const { log } = await inner.invoke({});
        afterSubgraph!(context().taskId);
        interrupt("Now?");
        return log;
      };
      return oneNode(node, { retryPolicy: quickRetry }).compile();
    }),
    "in a task()": declare("retries-task", ({ context }) => {
      const save = task({ name: "save", retry: quickRetry }, async () => {
        await context().call(note, { text: "once" });
        inTask!(context().taskId);
      });
      return entrypoint("flow", async () => (await save(), { log: ["go", interrupt("Now?")] }));
    }),
    "in a task() of the node": declare("retries-around-task", ({ context }) => {
      const save = task("save", async () => (await context().call(note, { text: "once" }), "yes"));
      const node = async () => {
        const result = await save();
        afterTask!(context().taskId);
        interrupt("Now?");
        return result;
      };
      return oneNode(node, { retryPolicy: quickRetry }).compile();
    }),
  };
  it.for(Object.entries(cases))("%s", async ([, send]) => {
    const done = await answer(await send());
    expect(done).toMatchObject({ text: "go yes", attempts: 1 });
    expect(await notesOf(fleet(), done.id)).toEqual(["once"]);
  });
});

describe("a node that its retry policy runs again", () => {
  for (const kind of ["subgraph", "task"]) {
    let drafts = 0;
    const send = declare(`redrafts-${kind}`, ({ context }) => {
      const write = async () => {
        if (++drafts === 1) return "poor";
        await context().call(note, { text: "once" });
        return "good";
      };
      const [inner, draft] = [oneNode(write).compile(), task("draft", write)];
      const node = async () => {
        const result = kind === "task" ? await draft() : (await inner.invoke({})).log.join();
        if (result === "poor") throw new Error("Again");
        return `${result} ${interrupt("Now?")}`;
      };
      return oneNode(node, { retryPolicy: quickRetry }).compile();
    });
    it(`starts a ${kind} afresh while it has not acted, and a later run goes on with that one`, async () => {
      const done = await answer(await send());
      expect([done.text, drafts]).toEqual(["go good yes", 2]);
      expect(await notesOf(fleet(), done.id)).toEqual(["once"]);
    });
  }

  const slow = gate();
  let tries = 0;
  const overtakes = declare("overtakes", ({ context }) => {
    const save = task("save", async () => (await context().call(note, { text: "once" }), await slow.pass(), "saved"));
    const node = async () => {
      const saving = save();
      if (++tries > 1) return (setImmediate(slow.open), saving);
      await slow.reached;
      throw new Error("Again");
    };
    return oneNode(node, { retryPolicy: quickRetry }).compile();
  });
  it("gets the result of a task() that its last try left running", async () => {
    const done = await overtakes();
    expect(done.text).toBe("go saved");
    expect(await notesOf(fleet(), done.id)).toEqual(["once"]);
  });
});

const committing = gate();
const slowNote = defineTool({
  ...note,
  name: "slow_note",
  run: (...given) => committing.pass().then(() => note.run(...given)),
});
const impatient = declare(
  "impatient",
  ({ context }) => {
    let tries = 0;
    const node = async () => {
      if (++tries > 1) void committing.reached.then(committing.open);
      await context().call(slowNote, { text: "once" });
      return interrupt("Now?");
    };
    return oneNode(node, { timeout: 100, retryPolicy: { ...quickRetry, maxAttempts: 100 } }).compile();
  },
  { tools: [slowNote] },
);
it("writes once when a node times out during the write, and is tried again", async () => {
  const done = await answer(await impatient());
  expect(done).toMatchObject({ text: "go yes", attempts: 1 });
  expect(await notesOf(fleet(), done.id)).toEqual(["once"]);
});

describe("an error handler", () => {
  const [stale, staleEnded] = [gate(), gate()];
  const timesOut = declare("times-out", ({ context }) => {
    const node = async () => {
      await stale.pass();
      return context().call(note, { text: "stale" }).finally(staleEnded.open);
    };
    const errorHandler = async (_state: unknown, { error }: { error: Error }) => {
      stale.open();
      await staleEnded.pass();
      await context().call(note, { text: "undone" });
      return { log: [error.name, interrupt("Now?")] };
    };
    return oneNode(node, { timeout: 20, errorHandler }).compile();
  });
  it("takes over at a timeout, and the try that was given up has no further effect", async () => {
    const done = await answer(await timesOut());
    expect(done).toMatchObject({ text: "go NodeTimeoutError yes", attempts: 1 });
    expect(await notesOf(fleet(), done.id)).toEqual(["undone"]);
  });

  const handles = declare("handles", ({ context }) => {
    const node = async () => {
      await context().call(note, { text: "charged" });
      throw new Error("Sold out");
    };
    const errorHandler = async (_state: unknown, { error }: { error: Error }) => {
      await context().call(note, { text: "refunded" });
      return new Command({ update: { log: [error.message] }, goto: "last" });
    };
    return oneNode(node, { retryPolicy: quickRetry, errorHandler, ends: ["last"] })
      .addNode("beside", asks)
      .addNode("last", line("last"))
      .addEdge(START, "beside")
      .compile();
  });
  it("undoes a write once, though another node pauses its step", async () => {
    const done = await answer(await handles());
    expect(done).toMatchObject({ text: "go yes Sold out last", attempts: 1 });
    expect(await notesOf(fleet(), done.id)).toEqual(["charged", "refunded"]);
  });
});

const deferred = declare("deferred", () =>
  new StateGraph(Log)
    .addNode("fan", line("fan"))
    .addNode("each", ({ log }) => ({ log }))
    .addNode("asks", asks)
    .addNode("last", line("last"), { defer: true })
    .addEdge(START, "fan")
    .addEdge("each", "last")
    .addConditionalEdges("fan", () => ["x", "y"].map((text) => new Send("each", { log: [text] })))
    .addEdge("each", "asks")
    .compile(),
);
it("runs a deferred node once after its Sends, and after the pause of another branch", async () => {
  expect((await answer(await deferred())).text).toBe("go fan x y yes last");
});

const toParent = declare("to-parent", () => {
  const inner = new StateGraph(Log)
    .addNode("decide", () => new Command({ update: asks(), goto: "chosen", graph: Command.PARENT }))
    .addEdge(START, "decide")
    .compile();
  return new StateGraph(Log)
    .addNode("inner", inner, { ends: ["chosen", "other"] })
    .addNode("chosen", asks)
    .addNode("other", line("other"))
    .addEdge(START, "inner")
    .compile();
});
it("follows a subgraph's Command to its parent", async () => {
  expect((await answer(await answer(await toParent(), "one"), "two")).text).toBe("go one two");
});

const overwrites = declare("overwrites", () =>
  new StateGraph(Log)
    .addNode("reset", ({ log }) => (log.includes("reset") ? { log: new Overwrite(["fresh"]) } : {}))
    .addNode("beside", () => (interrupt("Now?"), {}))
    .addEdge(START, "reset")
    .addEdge(START, "beside")
    .compile(),
);
it("goes past a reducer with an Overwrite that was pending", async () => {
  const { contextId } = await answer(await overwrites("one"));
  expect((await answer(await overwrites("reset", contextId))).text).toBe("fresh");
  expect((await answer(await overwrites("two", contextId))).text).toBe("fresh two");
});

describe("a state with schemas", () => {
  const fields = { text: z.string(), due: z.date().optional(), reply: z.string().optional() };
  const [input, output] = [z.object({ text: z.string() }), z.object({ reply: z.string().optional() })];
  const turns = new ReducedValue(z.bigint().default(0n), { reducer: (sum, more) => sum + more });
  const states = {
    zod: z.object({ ...fields, turns: z.bigint().optional() }),
    StateSchema: new StateSchema({ ...fields, turns }),
  };
  for (const [name, state] of Object.entries(states)) {
    const send = declare(
      `schema-${name.toLowerCase()}`,
      () =>
        new StateGraph({ state: state as typeof states.zod, input, output })
          .addNode("plan", ({ turns: before = 0n }) => ({ due: new Date(0), turns: name === "zod" ? before + 1n : 1n }))
          // What a node returns is parsed, so a date that had become a text would be refused.
          .addNode("tell", ({ due, turns: count }) => ({
            due,
            reply: `${interrupt("Now?")} ${due?.getTime()} ${count}`,
          }))
          .addEdge(START, "plan")
          .addEdge("plan", "tell")
          .compile(),
      { input: () => ({ text: "go" }), output: (result: unknown) => JSON.stringify(result) },
    );
    it(`keeps its private fields, and gives only its output: ${name}`, async () => {
      const { contextId } = await answer(await send());
      expect((await answer(await send("go", contextId))).text).toBe('{"reply":"yes 0 2"}');
    });
  }
});

describe("a subgraph", () => {
  const Count = Annotation.Root({ count: Annotation<number>({ reducer: (a, b) => a + b, default: () => 0 }) });
  const kinds = [
    ["true", true, "a 1 b 2"],
    ["false", false, "a 1 b 1"],
    ["its-own", new MemorySaver(), "a 1 b 1"],
  ] as const;
  for (const [name, checkpointer, expected] of kinds) {
    const send = declare(`subgraph-${name}`, () => {
      const inner = new StateGraph(Count)
        .addNode("add", () => (checkpointer && interrupt("Now?"), { count: 1 }))
        .addEdge(START, "add")
        .compile({ checkpointer });
      return oneNode(async () => {
        const { count } = await inner.invoke({ count: 0 });
        if (!checkpointer) interrupt("Now?");
        return count;
      }).compile();
    });
    it(`keeps its state from task to task only with checkpointer: true (${name})`, async () => {
      const { contextId } = await answer(await send("a"));
      expect((await answer(await send("b", contextId))).text).toBe(expected);
    });
  }
});

describe("the limit on steps", () => {
  const loop = (recursionLimit: number) => () =>
    oneNode(() => ".")
      .addConditionalEdges("node", ({ log }) => (log.length > 110 ? "__end__" : "node"))
      .compile()
      .withConfig({ recursionLimit });
  const [high, low] = [declare("high", loop(200), { checkpoints: "effects" }), declare("low", loop(3))];
  const capped = declare("capped", loop(200), { maxSteps: 5 });
  const wrapped = declare("wrapped", ({ model }) => {
    const agent = createAgent({ model }).withConfig({ recursionLimit: 7 });
    return oneNode(() => stepLimitOf(agent)).compile();
  });

  it("is the graph's own, unless the agent has maxSteps", async () => {
    expect((await high()).state).toBe("completed");
    expect((await low()).error).toMatchObject({ code: "step_limit", message: expect.stringContaining("3 steps") });
    expect((await capped()).error?.message).toContain("5 steps");
    expect((await wrapped()).text).toBe("go 7");
  });
});

const twice = declare("twice", () => oneNode(() => JSON.stringify([interrupt("One?"), interrupt("Two?")])).compile());
it.for([[false], [null], [0], [""], [[]], [[1, [2]]]])(
  "gives interrupt() the data %j, in a later run too",
  async ([data]) => {
    const done = await answer(await answer(await twice(), "words", data), "words", data);
    expect(done.text).toBe(`go ${JSON.stringify([data, data])}`);
  },
);
