import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { AIMessage } from "@langchain/core/messages";
import {
  Annotation,
  entrypoint,
  interrupt,
  MemorySaver,
  MessagesAnnotation,
  MessagesDeltaValue,
  Send,
  START,
  StateGraph,
  StateSchema,
  task as graphTask,
} from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { createAgent } from "langchain";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { defineAgent, type Agent, type GraphKit } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import {
  ended,
  eventsOf,
  guardedNote,
  note,
  notesConfig,
  notesOf,
  pendingApprovals,
  streamedAnswer,
} from "../support/notes.ts";
import type { ScriptedModel } from "../support/scripted-model.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const Log = Annotation.Root({
  log: Annotation<string[]>({ reducer: (all, more) => [...all, ...more], default: () => [] }),
});
const visits: string[] = [];
let failuresLeft = 0;

/** An agent whose graph adds lines to a log, and answers with them. */
const logging = (name: string, graph: (kit: GraphKit) => { invoke(input: never): Promise<typeof Log.State> }): Agent =>
  defineAgent({
    name,
    description: name,
    tools: [note, guardedNote],
    delegates: ["plain"],
    handoffs: ["plain"],
    attempts: 2,
    graph,
    input: ({ text }) => ({ log: [text] }),
    output: ({ log }) => log.join(" "),
  });
const oneNode = (node: () => Promise<string> | string, options = {}) =>
  new StateGraph(Log).addNode("node", async () => ({ log: [await node()] }), options).addEdge(START, "node");
let isMended = false;
const swallow = (error: unknown) => (isMended ? Promise.reject(error) : "");
const swallowing = ({ context }: GraphKit) =>
  oneNode(() => context().ask("Sure?").then(String, swallow))
    .addNode("save", async () => (await context().call(note, { text: "saved" }), {}))
    .addEdge("node", "save")
    .compile();
const repeatBack = ({ messages }: { messages: { text: string }[] }) => ({
  messages: [new AIMessage(`saw ${messages.map(({ text }) => text.split(" ")[0]).join(",")}`)],
});

let fleet: TestFleet;
let model: ScriptedModel;
beforeAll(async () => {
  model = await startScriptedOpenAi([]);
  const chat = {
    description: "chat",
    tools: [note, guardedNote],
    model: { name: "openai:m", baseUrl: model.url, apiKey: "k" },
  };
  const agents = [
    logging("asks-too-late", ({ context }) =>
      oneNode(async () => {
        const ctx = context();
        // A failure keeps the node open for a while after it has returned.
        await ctx.step("fails", () => Promise.reject(new Error("No"))).catch(() => {});
        const loser = ctx.step("slow", () => sleep(50)).then(() => ctx.ask("Still there?"));
        return Promise.race([ctx.step("quick", () => "won"), loser.then(String)]);
      }).compile(),
    ),
    defineAgent({ name: "plain", description: "plain", run: ({ text }) => `plain ${text}` }),
    logging("interrupts", () => {
      const inner = oneNode(
        () => `${interrupt("City?")}/${JSON.stringify(interrupt({ question: "Day?", options: [1] }))}`,
      ).compile();
      return new StateGraph(Log)
        .addNode("before", () => (visits.push("before"), {}))
        .addNode("inner", async () => ({ log: (await inner.invoke({ log: [] })).log }))
        .addEdge(START, "before")
        .addEdge("before", "inner")
        .compile({ checkpointer: new MemorySaver() });
    }),
    logging("mixed", ({ context }) =>
      new StateGraph(Log)
        .addNode("ask", () => ({ log: [`city=${interrupt("City?")}`, `day=${interrupt("Day?")}`] }))
        .addNode("save", async () => (await context().call(guardedNote, { text: "guarded" }), { log: ["saved"] }))
        .addNode("child", async () => ({ log: [(await context().delegate("plain", "hi")).text] }))
        .addEdge(START, "ask")
        .addEdge(START, "save")
        .addEdge(START, "child")
        .compile(),
    ),
    logging("fan-out", ({ context }) =>
      new StateGraph(Log)
        .addNode("each", async ({ log: [text = ""] }) => {
          await context().call(note, { text });
          return { log: [(await context().ask(`${text}?`)).text] };
        })
        .addConditionalEdges(START, () => ["x", "y"].map((text) => new Send("each", { log: [text] })))
        .compile(),
    ),
    logging("flaky", ({ context }) =>
      new StateGraph(Log)
        .addNode(
          "first",
          () => (visits.push("first"), context().artifact({ name: "early", text: "kept" }), { log: ["first"] }),
        )
        .addNode("second", async () => {
          await context().call(note, { text: "once" });
          if (failuresLeft-- > 0) throw new Error("flaky");
          return { log: ["second"] };
        })
        .addEdge(START, "first")
        .addEdge("first", "second")
        .compile(),
    ),
    logging("node-retry", ({ context }) => {
      const node = async () => {
        await context().call(note, { text: "once" });
        if (failuresLeft-- > 0) throw new Error("flaky");
        return "done";
      };
      return oneNode(node, { retryPolicy: { initialInterval: 1, jitter: false, logWarning: false } }).compile();
    }),
    logging("unstored", ({ context }) => {
      const inner = oneNode(async () => String((await context().call(note, { text: "x" })).id)).compile({
        checkpointer: false,
      });
      return oneNode(async () => (await inner.invoke({})).log.join()).compile();
    }),
    logging("functional", ({ context }) => {
      const save = graphTask("save", async (text: string) => (await context().call(note, { text }), text));
      return entrypoint("flow", async () => ({
        log: [...(await Promise.all([save("p"), save("q")])), String(interrupt("More?"))],
      }));
    }),
    logging("falls-back", ({ context }) => {
      const save = () => context().call(guardedNote, { text: "first choice" }).then(String);
      const inner = oneNode(save).compile();
      return oneNode(async () => {
        const { text, call, delegate, handoff } = context();
        const fallback = { delegate: () => delegate("plain", "hi"), handoff: () => handoff("plain") }[text];
        await (text === "subgraph" ? inner.invoke({}) : save()).catch(fallback ?? (() => call(note, { text })));
        return "saved";
      }).compile();
    }),
    logging("twins", ({ context }) => {
      const asks = oneNode(async () => (await context().ask("Sure?")).text).compile();
      const goesOn = oneNode(() => "first")
        .addNode("save", async () => (await context().call(note, { text: "beside" }), {}))
        .addEdge("node", "save")
        .compile();
      return oneNode(async () => {
        const [going, asking] = [goesOn.invoke({}), asks.invoke({})];
        await Promise.allSettled([going, asking]);
        return [...(await going).log, ...(await asking).log].join();
      }).compile();
    }),
    logging("swallows", (kit) => swallowing(kit)),
    logging("swallows-within", (kit) =>
      new StateGraph(Log).addNode("inner", swallowing(kit)).addEdge(START, "inner").compile(),
    ),
    logging("swallows-a-task", ({ context }) => {
      const ask = graphTask("ask", () => context().ask("Sure?"));
      return entrypoint("flow", async () => {
        await ask().catch(swallow);
        await context().call(note, { text: "saved" }).catch(swallow);
        return { log: [] };
      });
    }),
    logging("endless", () =>
      oneNode(() => "again")
        .addEdge("node", "node")
        .compile(),
    ),
    defineAgent({
      name: "remembers",
      description: "remembers",
      graph: () =>
        new StateGraph(new StateSchema({ messages: MessagesDeltaValue }))
          .addNode("reply", repeatBack)
          .addEdge(START, "reply")
          .compile(),
    }),
    defineAgent({ ...chat, name: "prebuilt", graph: ({ model: llm, tools }) => createAgent({ model: llm, tools }) }),
    defineAgent({
      ...chat,
      name: "tool-node",
      checkpoints: "effects",
      graph: ({ model: llm, tools }) =>
        new StateGraph(MessagesAnnotation)
          .addNode("model", async ({ messages }) => ({ messages: [await llm.bindTools!(tools).invoke(messages)] }))
          .addNode("tools", new ToolNode(tools))
          .addEdge(START, "model")
          .addConditionalEdges("model", toolsCondition)
          .addEdge("tools", "model")
          .compile(),
    }),
    defineAgent({ ...chat, name: "instructed", instructions: "Take notes." }),
  ];
  fleet = await startTestFleet({ agents, include: [notesConfig] });
});
afterAll(() => Promise.all([fleet.stop(), model.stop()]));

const send = (agent: string, text = "go", contextId?: string) =>
  fleet.client.submit({ agent, text, contextId, wait: true });
const answer = (id: string, text: string, data?: unknown) => fleet.client.answer(id, { text, data, wait: true });

describe("a user's graph", () => {
  it("turns a subgraph's interrupts into questions, though it was compiled with its own checkpointer", async () => {
    const task = await send("interrupts");
    expect(task).toMatchObject({ state: "input-required", text: "City?" });
    expect((await answer(task.id, "Oslo")).text).toBe("Day?");
    expect((await answer(task.id, "the first", { day: 1 })).text).toBe('go Oslo/{"day":1}');
    expect(visits.filter((node) => node === "before")).toHaveLength(1);
    expect(await fleet.query("select from taskfleet.checkpoints where root_id = $1", [task.id])).not.toHaveLength(0);
  });

  it.each(["write", "subgraph", "delegate", "handoff"])("takes no fallback for a caught pause: %s", async (text) => {
    const task = await send("falls-back", text);
    expect(task.waiting?.reason).toBe("approval");
    await fleet.client.approve((await pendingApprovals(fleet.client, task.id))[0]!.id);
    expect((await ended(fleet.client, task.id)).text).toBe(`${text} saved`);
    expect(await notesOf(fleet, task.id)).toEqual(["first choice"]);
    expect((await fleet.client.list({ parentId: task.id })).items).toEqual([]);
  });

  it.each(["swallows", "swallows-within", "swallows-a-task"])(
    "fails unwritten if it %s a pause, and asks when mended",
    async (agent) => {
      isMended = false;
      const task = await send(agent);
      expect(task.error?.code).toBe("pause_caught");
      isMended = true;
      const retry = await fleet.client.wait((await fleet.client.retry(task.id)).id);
      expect(retry.text).toBe("Sure?");
      expect(await notesOf(fleet, task.id, retry.id)).toEqual([]);
    },
  );

  it("drops a question that the loser of a race asks once its node has returned", async () => {
    expect(await send("asks-too-late")).toMatchObject({ state: "completed", text: "go won" });
  });

  it("lets a subgraph go on while another of the same node has paused", async () => {
    const task = await send("twins");
    expect(await notesOf(fleet, task.id)).toEqual(["beside"]);
    expect((await answer(task.id, "yes")).text).toBe("go first,yes");
    expect(await notesOf(fleet, task.id)).toEqual(["beside"]);
  });

  it("branches with the messages of a delta channel, and again from the branch", async () => {
    const branch = async ({ contextId }, text) => {
      const [last] = (await fleet.client.history(contextId)).items;
      return fleet.client.submit({ fromCheckpoint: last!.id, text, wait: true });
    };
    const first = await send("remembers", "1");
    await send("remembers", "2", first.contextId);
    const third = await branch(first, "3");
    expect(third.text).toBe("saw 1,saw,2,saw,3");
    await fleet.client.erase(first.contextId);
    expect((await branch(third, "4")).text).toBe("saw 1,saw,2,saw,3,saw,4");
  });

  it("gives no question the answer to another, or an approval", async () => {
    const task = await send("mixed");
    await answer(task.id, "Oslo");
    await expect.poll(async () => (await fleet.client.transcript(task.contextId)).items.at(-1)?.text).toBe("Day?");
    const [approval] = await pendingApprovals(fleet.client, task.id);
    await fleet.client.approve(approval!.id);
    await expect.poll(() => notesOf(fleet, task.id)).toEqual(["guarded"]);
    await answer(task.id, "Monday");
    expect((await ended(fleet.client, task.id)).text).toBe("go city=Oslo day=Monday plain hi saved");
  });

  it("keeps apart the calls of one node that runs many times at once", async () => {
    const task = await send("fan-out");
    const first = task.text!;
    const second = (await answer(task.id, first.toUpperCase())).text!;
    await answer(task.id, second.toUpperCase());
    expect((await ended(fleet.client, task.id)).text).toBe("go X? Y?");
    expect(await notesOf(fleet, task.id)).toEqual(["x", "y"]);
  });

  it("goes on from the failed node, in another attempt and in a retry", async () => {
    failuresLeft = 2;
    const task = await send("flaky");
    expect(task).toMatchObject({ state: "failed", attempts: 2 });
    const retry = await fleet.client.retry(task.id);
    expect(await ended(fleet.client, retry.id)).toMatchObject({
      text: "go first second",
      artifacts: [{ name: "early" }],
    });
    expect(visits.filter((node) => node === "first")).toHaveLength(1);
    expect(await notesOf(fleet, task.id, retry.id)).toEqual(["once"]);
  });

  it("repeats no write when a node's own retry policy runs it again", async () => {
    failuresLeft = 1;
    const task = await send("node-retry");
    expect(task).toMatchObject({ text: "go done", attempts: 1 });
    expect(await notesOf(fleet, task.id)).toEqual(["once"]);
  });

  it("refuses a write from a subgraph that is not checkpointed", async () => {
    const task = await send("unstored");
    expect(task.error?.code).toBe("unsafe_call");
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("can be written with the functional API", async () => {
    const task = await send("functional");
    expect((await answer(task.id, "no")).text).toBe("p q no");
    expect(await notesOf(fleet, task.id)).toEqual(["p", "q"]);
  });

  it("is stopped if it never ends", async () => {
    expect((await send("endless")).error?.code).toBe("step_limit");
  });

  it("keeps its state through a context, delta channels too, and is told what other agents said", async () => {
    const contextId = randomUUID();
    await send("remembers", "1", contextId);
    await send("plain", "2", contextId);
    expect((await send("remembers", "3", contextId)).text).toBe("saw 1,saw,2,plain,3");
    expect((await send("remembers", "4", contextId)).text).toBe("saw 1,saw,2,plain,3,saw,4");
    expect((await send("remembers", "5")).text).toBe("saw 5");
  });
});

describe.each(["prebuilt", "tool-node", "instructed"])("a tool loop: %s", (agent) => {
  const call = (name: string, text: unknown) => ({ name, arguments: { text }, id: "same" });

  it("makes a write that one reply holds twice only once, streams its answer and counts its tokens", async () => {
    model.script([{ calls: [call("note", "n"), call("note", "n"), call("note", "o")] }, { text: ["Sa", "ved"] }]);
    const task = await send(agent);
    expect(task).toMatchObject({
      text: "Saved",
      usage: { modelCalls: 2, toolCalls: 2, inputTokens: 22, outputTokens: 14 },
    });
    expect(await notesOf(fleet, task.id)).toEqual(["n", "o"]);
    expect(model.requests[1]!.results[1]).toMatch(/made only once. If the user wants it twice, ask/);
    expect(streamedAnswer(await eventsOf(fleet.client, task.id), task.id)).toBe("Saved");
    expect(model.requests[0]!.body.tools).toContainEqual({
      type: "function",
      function: {
        name: "note",
        description: "Save a note",
        parameters: expect.objectContaining({ properties: { text: { type: "string" } }, required: ["text"] }),
      },
    });
  });

  it("waits for several approvals, runs the approved call once, and tells the model of the edit and the refusal", async () => {
    model.script([{ calls: [call("guarded_note", "a"), call("guarded_note", "b"), call("note", "free")] }, "Done"]);
    const task = await send(agent);
    const approvals = await pendingApprovals(fleet.client, task.id);
    const saving = (text: string) => approvals.find(({ summary }) => summary === `Save "${text}"`)!.id;
    expect(await notesOf(fleet, task.id)).toEqual(["free"]);
    await fleet.client.approve(saving("a"), { arguments: { text: "edited" } });
    await fleet.client.reject(saving("b"), { comment: "not today" });

    expect((await ended(fleet.client, task.id)).text).toBe("Done");
    expect(await notesOf(fleet, task.id)).toEqual(["edited", "free"]);
    expect(model.requests).toHaveLength(2);
    const [edited, refused] = model.requests[1]!.results;
    expect(edited).toMatch(/changed this call's arguments to \{"text":"edited"\}/);
    expect(refused).toMatch(/refused[^]*not today/);
  });

  it("shows the model its bad arguments", async () => {
    model.script([{ calls: [call("note", 5)] }, "Sorry"]);
    await send(agent);
    expect(model.requests[1]!.results[0]).toMatch(/Invalid arguments for note: text/);
  });

  it("does not start a request again that is waiting for approval", async () => {
    const contextId = randomUUID();
    model.script([{ calls: [call("guarded_note", "refund")] }, "Still waiting"]);
    await send(agent, "refund me", contextId);
    expect((await send(agent, "any news?", contextId)).text).toBe("Still waiting");
    expect(JSON.stringify(model.requests[1]!.body.messages)).toMatch(/Waiting for approval.*must not be started again/);
  });
});
