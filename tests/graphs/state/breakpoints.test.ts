import { AIMessage } from "@langchain/core/messages";
import { Annotation, MemorySaver, MessagesAnnotation, Send, START, StateGraph } from "@langchain/langgraph";
import { describe, expect, it } from "vitest";
import type { Task } from "../../../sdk/client/index.ts";
import { createLog } from "../../../shared/log.ts";
import { replay } from "../../../workers/agent/replay/replay.ts";
import { Log, oneNode, sharedFleet } from "./rig.ts";

const { agents, declare, answer, fleet } = sharedFleet();
const line = (text: string) => () => ({ log: [text] });
const stopped = (place: string) => `The graph has stopped ${place}. Go on?`;

/** The task's questions, each answered with a yes, and then its answer. */
async function conversation(task: Task): Promise<unknown[]> {
  if (task.state !== "input-required") return [task.text ?? task.error];
  return [task.text, ...(await conversation(await answer(task)))];
}

const chain = (options: object) =>
  new StateGraph(Log)
    .addNode("a", line("a"))
    .addNode("b", line("b"))
    .addNode("sent", line("sent"))
    .addNode("late", line("late"), { defer: true })
    .addEdge(START, "a")
    .addConditionalEdges("a", () => [new Send("sent", {}), new Send("sent", {})], ["sent"])
    .addEdge("sent", "b")
    .addEdge("sent", "late")
    .compile(options);

describe("a breakpoint is a question", () => {
  const cases: [object, string[]][] = [
    [{ interruptBefore: ["a"], checkpointer: new MemorySaver() }, ["before a"]],
    [{ interruptBefore: ["sent", "late"] }, ["before sent", "before late"]],
    [{ interruptAfter: ["a", "sent", "late"] }, ["after a", "after sent", "after late"]],
    [{ interruptAfter: ["sent"], interruptBefore: ["b"] }, ["after sent and before b"]],
    [{ interruptBefore: "*" }, ["before a", "before sent", "before b", "before late"]],
    [{ interruptAfter: "*" }, ["after a", "after sent", "after b", "after late"]],
  ];
  for (const [place, [options, stops]] of cases.entries()) {
    const root = declare(`root-${place}`, () => chain(options));
    const nested = declare(`nested-${place}`, () => {
      const inner = chain(options);
      return oneNode(async () => (await inner.invoke({ log: [] })).log.join(" ")).compile();
    });
    it(`${stops.join(", ")}, in each task and in a subgraph`, async () => {
      const [questions, log] = [stops.map(stopped), "go a sent sent b late"];
      const first = await root();
      expect(await conversation(first)).toEqual([...questions, log]);
      expect(await conversation(await root("go", first.contextId))).toEqual([...questions, `${log} ${log}`]);
      expect(await conversation(await nested())).toEqual([...questions, log]);
    });
  }
});

let acted = 0;
const reviewed = declare(
  "reviewed",
  () =>
    new StateGraph(MessagesAnnotation)
      .addNode("model", () => ({ messages: new AIMessage({ tool_calls: [{ name: "pay", args: { to: "Ann" } }] }) }))
      .addNode("tools", () => ({ messages: new AIMessage(`paid ${++acted}`) }))
      .addEdge(START, "model")
      .addEdge("model", "tools")
      .compile()
      .withConfig({ interruptBefore: ["tools"] } as object),
  { input: undefined, output: undefined },
);
it("shows the calls that are to come, and goes on only after a yes", async () => {
  const asked = await reviewed();
  expect(asked.text).toBe('The graph has stopped before tools.\nIts model has asked for:\n- pay {"to":"Ann"}\nGo on?');
  expect((await answer(asked, "yes, but to Bob")).text).toBe(`${asked.text}\nPlease answer yes or no.`);
  expect(await answer(asked, "No.")).toMatchObject({ state: "rejected", error: { code: "stopped_at_breakpoint" } });
  expect((await answer(await reviewed(), "", false)).state).toBe("rejected");
  expect((await answer(await reviewed(), " Go on! ")).text).toBe("paid 1");
  expect((await answer(await reviewed(), "", true)).text).toBe("paid 2");
});

const dated = declare("dated", () =>
  new StateGraph(Annotation.Root({ ...Log.spec, due: Annotation<Date> }))
    .addNode("plan", () => ({ due: new Date(7) }))
    .addNode("tell", ({ due }) => ({ log: [String(due.getTime())] }))
    .addEdge(START, "plan")
    .addEdge("plan", "tell")
    .compile({ interruptAfter: ["plan"] }),
);
it("is replayed, with the state that the task had", async () => {
  const { id, text } = await answer(await dated());
  expect(text).toBe("go 7");
  const { client, settings } = fleet();
  const report = await replay(await client.trace(id), agents, { settings, log: createLog("silent") });
  expect(report).toMatchObject({ matches: true, differences: [] });
});

let woken = false;
let entered = 0;
const beside = declare("beside", ({ context }) => {
  const inner = oneNode(() => ++entered).compile({ interruptBefore: ["node"] });
  return oneNode(async () => (await inner.invoke({})).log)
    .addNode("sleeps", async () => (await context().sleep("a moment", 200), (woken = true), {}))
    .addEdge(START, "sleeps")
    .compile();
});
it("holds a subgraph whose task is woken for something else", async () => {
  const { id } = await beside();
  await expect.poll(() => woken).toBe(true);
  await expect.poll(async () => (await fleet().client.get(id)).text).toBe(stopped("before node"));
  expect(entered).toBe(0);
  expect((await answer({ id })).text).toBe("go 1");
});

const unstored = declare("unstored", () => {
  const inner = oneNode(() => "inner").compile({ interruptBefore: ["node"], checkpointer: false });
  return oneNode(() => inner.invoke({})).compile();
});
it("refuses a breakpoint in a subgraph that could never go on from it", async () => {
  expect((await unstored()).error).toMatchObject({
    code: "unsafe_call",
    message: expect.stringContaining("breakpoint"),
  });
});
