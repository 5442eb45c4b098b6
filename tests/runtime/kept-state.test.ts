import { randomUUID } from "node:crypto";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import {
  Annotation,
  entrypoint,
  getPreviousState,
  interrupt,
  MessagesAnnotation,
  MessagesDeltaValue,
  Overwrite,
  START,
  StateGraph,
  StateSchema,
} from "@langchain/langgraph";
import { DeltaChannel } from "@langchain/langgraph/channels";
import { createAgent } from "langchain";
import type { QueryConfig } from "pg";
import { afterAll, describe, expect, it } from "vitest";
import { defineAgent, TaskError, type GraphKit } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/postgres.ts";
import { readTask } from "../../shared/tasks/reads.ts";
import { createLog } from "../../shared/telemetry/log.ts";
import { findLastCompleted } from "../../workers/agent/langgraph/checkpoints/latest.ts";
import { deleteExpired } from "../../workers/maintenance/retention.ts";
import { startTestFleet } from "../support/fleet.ts";
import { ended, guardedNote, note, notesConfig, notesOf, pendingApprovals } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const reduced = <Value>(reducer: (old: Value, update: Value) => Value, initial: Value) =>
  Annotation<Value>({ reducer, default: () => initial });
const append = (all: string[], more: string[]) => [...all, ...more];
const Shop = Annotation.Root({
  item: Annotation<string>,
  plain: Annotation<string[] | undefined>,
  appended: reduced(append, []),
  replaced: reduced<string[]>((_, cart) => cart, []),
  overwritten: reduced(append, []),
  delta: () => new DeltaChannel<string[], string[]>((all, writes) => [...all, ...writes.flat()]),
  aisles: reduced<string[]>((all, more) => [...new Set([...all, ...more])], []),
  letters: reduced((sum: number, more: number) => sum + more, 0),
  longest: reduced(Math.max, 0),
  last: Annotation<number>,
  count: Annotation<number | undefined>,
  byName: Annotation<Record<string, boolean>>,
  spread: reduced<{ cart?: string[] }>((old, update) => ({ ...old, ...update }), {}),
});

/** The items that fail next: in the node, or once the graph has ended. */
const failing = new Set<string>();
const needsConsent = (item: string) => ["wine", "gin", "rum"].includes(item);

function shopGraph({ context }: GraphKit) {
  return new StateGraph(Shop)
    .addNode("add", async (state) => {
      const { item, plain = [], replaced, overwritten, count = 0, byName, spread } = state;
      await context().call(note, { text: `${item} after ${plain.length}` });
      if (needsConsent(item)) interrupt("Are you 18?");
      if (failing.delete(item)) throw new TaskError("Sold out");
      return {
        plain: [...plain, item],
        appended: [item],
        replaced: [...replaced, item],
        overwritten: new Overwrite([...overwritten, item]),
        delta: [item],
        aisles: [item === "apples" ? "fruit" : "other"],
        letters: item.length,
        longest: item.length,
        last: item.length,
        count: count + 1,
        byName: { ...byName, [item]: true },
        spread: { cart: [...(spread.cart ?? []), item] },
      };
    })
    .addEdge(START, "add");
}

const shop = (name: string, more: object) =>
  defineAgent({
    name,
    description: name,
    tools: [note],
    attempts: 2,
    graph: (kit) => shopGraph(kit).compile(),
    input: ({ text }) => ({ item: text }),
    output(state, { text }) {
      if (failing.delete(`${text} output`)) throw new TaskError("No words");
      if (failing.delete(`${text} run`)) throw new Error("Cut off");
      return JSON.stringify(state);
    },
    ...more,
  });

/** The cart is the subgraph's own, and a request for "help" does not enter it. */
function nestedShop(kit: GraphKit) {
  const inner = shopGraph(kit).compile({ checkpointer: true });
  return new StateGraph(Annotation.Root({ item: Annotation<string>, shown: Annotation<unknown> }))
    .addNode("shop", async ({ item }) => ({ shown: item === "help" ? null : await inner.invoke({ item }) }), {
      subgraphs: [inner],
    })
    .addEdge(START, "shop")
    .compile();
}

function chat({ messages }: { messages: BaseMessage[] }) {
  const { text } = messages.at(-1)!;
  if (needsConsent(text)) interrupt("Are you 18?");
  if (text === "redact")
    return { messages: [new AIMessage({ id: messages[1]!.id, content: "***" }), new AIMessage("ok")] };
  const whole = messages.slice(0, -1).map((message) => message.text);
  return { messages: [new AIMessage(text === "list" ? whole.join() : "ok")] };
}
const chatAgent = (name: string, state: typeof MessagesAnnotation) =>
  defineAgent({
    name,
    description: name,
    graph: () => new StateGraph(state).addNode("chat", chat).addEdge(START, "chat").compile(),
  });

const model = await startScriptedOpenAi([]);
const fleet = await startTestFleet({
  include: [notesConfig],
  agents: [
    shop("shop", {}),
    shop("seldom-stored", { checkpoints: "effects" }),
    shop("nested", { graph: nestedShop, output: ({ shown }) => JSON.stringify(shown) }),
    shop("functional", {
      graph: () =>
        entrypoint("flow", ({ item }: { item: string }) => {
          if (needsConsent(item)) interrupt("Are you 18?");
          return [...(getPreviousState<string[] | undefined>() ?? []), item];
        }),
    }),
    chatAgent("messages", MessagesAnnotation),
    chatAgent("delta-messages", new StateSchema({ messages: MessagesDeltaValue }) as never),
    chatAgent("joined-messages", Annotation.Root({ messages: reduced(append, []) }) as never),
    defineAgent({
      name: "prebuilt",
      description: "prebuilt",
      tools: [note, guardedNote],
      model: { name: "openai:m", baseUrl: model.url, apiKey: "k" },
      graph: (kit) => createAgent({ model: kit.model, tools: kit.tools }),
    }),
    defineAgent({ name: "other", description: "other", run: () => "noted" }),
    defineAgent({
      name: "desk",
      description: "Asks, and hands over",
      handoffs: ["messages"],
      run: async (ctx) => (await ctx.ask("Who?"), ctx.handoff("messages")),
    }),
  ],
});
const { client } = fleet;
const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 1);
afterAll(() => Promise.all([db.end().then(fleet.stop), model.stop()]));

function talkTo(agent: string, contextId: string = randomUUID()) {
  const say = (text: string, to = agent) => client.submit({ agent: to, text, contextId, wait: true });
  return { contextId, say, stateAfter: async (text: string) => JSON.parse((await say(text)).text!) };
}
const consent = ({ id }: { id: string }) => client.answer(id, { text: "yes", wait: true });
const retry = async ({ id }: { id: string }) => client.wait((await client.retry(id)).id);

async function branch(contextId: string, text: string) {
  const [last] = (await client.history(contextId)).items;
  return client.submit({ fromCheckpoint: last!.id, text, wait: true });
}

/** The state that these items leave when no two of their tasks overlap. */
function inTurn(...items: string[]) {
  const lengths = items.map(({ length }) => length);
  return {
    item: items.at(-1),
    plain: items,
    appended: items,
    replaced: items,
    overwritten: items,
    delta: items,
    aisles: ["fruit", "other"],
    letters: items.join("").length,
    longest: Math.max(...lengths),
    last: lengths.at(-1),
    count: items.length,
    byName: Object.fromEntries(items.map((item) => [item, true])),
    spread: { cart: items },
  };
}

/** Apples are in the cart, wine waits for an answer, and bread has gone by it. */
async function overtaken(agent: string) {
  const talk = talkTo(agent);
  await talk.say("apples");
  const wine = await talk.say("wine");
  expect(wine.state).toBe("input-required");
  await talk.say("bread");
  return { ...talk, wine };
}

describe.each(["shop", "seldom-stored", "nested"])("a graph's state: %s", (agent) => {
  it("keeps what a task did while another waited, and does not change under the one that waits", async () => {
    const { wine, stateAfter } = await overtaken(agent);
    expect(JSON.parse((await consent(wine)).text!)).toEqual(inTurn("apples", "wine"));
    expect(await notesOf(fleet, wine.id)).toEqual(["wine after 1"]);
    expect(await stateAfter("milk")).toEqual(inTurn("apples", "bread", "wine", "milk"));
  });

  it("is copied whole to a branch, without the work of a task that still waits", async () => {
    const { wine, say, contextId } = await overtaken(agent);
    await say("gin");
    await consent(wine);
    expect(JSON.parse((await branch(contextId, "milk")).text!)).toEqual(inTurn("apples", "bread", "wine", "milk"));
  });
});

describe("a graph's state", () => {
  it.each([
    ["wine", "gin", "rum"],
    ["rum", "wine", "gin"],
    ["gin", "rum", "wine"],
  ])("takes answers in the order %s, %s, %s", async (first, second, third) => {
    const { wine, say, stateAfter } = await overtaken("shop");
    const waiting = { wine, gin: await say("gin"), rum: await say("rum") };
    await consent(waiting[first]);
    await say("bread");
    await consent(waiting[second]);
    await consent(waiting[third]);
    expect(await stateAfter("milk")).toEqual(inTurn("apples", "bread", first, "bread", second, third, "milk"));
  });

  it("joins tasks that both began with nothing", async () => {
    const { say, stateAfter } = talkTo("shop");
    const wine = await say("wine");
    await say("apples");
    await consent(wine);
    // With no number to start from, a count cannot be told from a value that each task set.
    expect(await stateAfter("milk")).toEqual({ ...inTurn("apples", "wine", "milk"), count: 2 });
  });

  it.each(["wine", "wine output"])("has nothing of a task that failed (%s), and all of its retry", async (fault) => {
    const { wine, stateAfter } = await overtaken("shop");
    failing.add(fault);
    expect((await consent(wine)).state).toBe("failed");
    expect(await stateAfter("tea")).toEqual(inTurn("apples", "bread", "tea"));
    expect((await retry(wine)).state).toBe("completed");
    expect(await stateAfter("milk")).toEqual(inTurn("apples", "bread", "tea", "wine", "milk"));
  });

  it("counts a task once whose merged state was stored, and whose end was not", async () => {
    const { wine, say, stateAfter } = await overtaken("shop");
    await consent(wine);
    await fleet.query("update taskfleet.tasks set state = 'failed' where id = $1", [wine.id]);
    await say("tea");
    expect((await retry(wine)).state).toBe("completed");
    expect(await stateAfter("milk")).toEqual(inTurn("apples", "bread", "tea", "wine", "milk"));
  });

  it("is merged by a second attempt", async () => {
    const { wine, stateAfter } = await overtaken("shop");
    failing.add("wine run");
    expect(await consent(wine)).toMatchObject({ state: "completed", attempts: 2 });
    expect(await stateAfter("milk")).toEqual(inTurn("apples", "bread", "wine", "milk"));
  });

  it("is a branch's from the start, though its first task waits or fails", async () => {
    const original = talkTo("shop");
    await original.say("apples");
    const wine = await branch(original.contextId, "wine");
    const { stateAfter } = talkTo("shop", wine.contextId);
    expect(await stateAfter("bread")).toEqual(inTurn("apples", "bread"));
    await consent(wine);
    expect(await stateAfter("milk")).toEqual(inTurn("apples", "bread", "wine", "milk"));

    failing.add("tea");
    const tea = await branch(original.contextId, "tea");
    expect(await talkTo("shop", tea.contextId).stateAfter("milk")).toEqual(inTurn("apples", "milk"));
  });

  it.each(["shop", "nested"])("outlives the tasks that made it: %s", async (agent) => {
    const { wine, say, stateAfter, contextId } = await overtaken(agent);
    const expire = async () => {
      const back = (column: string) => `${column} = ${column} - interval '2 days'`;
      const age = `update taskfleet.tasks set ${back("created_at")}, ${back("updated_at")} where context_id = $1`;
      await fleet.query(age, [contextId]);
      await say("still here", "other");
      await deleteExpired(db, 86_400_000);
    };
    await say("tea");
    await expire();
    await consent(wine);
    await expire();
    expect((await client.list({ contextId, agent })).items).toHaveLength(1);
    expect(await stateAfter("milk")).toEqual(inTurn("apples", "bread", "tea", "wine", "milk"));
  });

  it("stays in a subgraph that a task does not enter", async () => {
    const { wine, say, stateAfter, contextId } = await overtaken("nested");
    await say("help");
    await consent(wine);
    await say("help");
    await say("help");
    const expected = inTurn("apples", "bread", "wine", "milk");
    expect(JSON.parse((await branch(contextId, "milk")).text!)).toEqual(expected);
    expect(await stateAfter("milk")).toEqual(expected);
  });

  it("is merged in the functional API", async () => {
    const { wine, stateAfter } = await overtaken("functional");
    await consent(wine);
    expect(await stateAfter("milk")).toEqual(["apples", "bread", "wine", "milk"]);
  });

  it("stores nothing more for a task that waited and was not overtaken", async () => {
    const { say, contextId } = talkTo("shop");
    const apples = await say("apples");
    const wine = await consent(await say("wine"));
    const owners = (await client.history(contextId)).items.map(({ taskId }) => taskId);
    expect(owners).toEqual([wine, wine, wine, apples, apples, apples].map(({ id }) => id));
  });
});

it("finds the last state of a long conversation without reading its other tasks", async () => {
  const { say, contextId } = talkTo("shop");
  const { id } = await say("apples");
  await fleet.query(
    `with earlier as (
       insert into taskfleet.tasks
       select (jsonb_populate_record(t, jsonb_build_object('id', gen_random_uuid()))).*
       from taskfleet.tasks t, generate_series(1, 2000) where t.id = $1 returning id),
     moved as (update taskfleet.turns set position = position + 5000 where context_id = $2)
     insert into taskfleet.turns
     select $2, 'default', 2 + row_number() over (), json_build_object('taskId', id, 'kind', 'reply') from earlier`,
    [id, contextId],
  );
  const explaining = {
    query: ({ text, values }: QueryConfig) => db.query(`explain (analyze, buffers, format json) ${text}`, values),
  };
  const explained = await findLastCompleted(explaining as never, (await readTask(db, "default", id))!);
  const { Plan } = explained!["QUERY PLAN"][0];
  expect(Plan["Actual Rows"]).toBe(1);
  expect(Plan["Shared Hit Blocks"]).toBeLessThan(200);
});

describe("a graph's messages", () => {
  it.each(["messages", "delta-messages", "joined-messages"])("hold each exchange once: %s", async (agent) => {
    const { wine, say } = await overtaken(agent);
    await say("aside", "other");
    const [gin, rum] = [await say("gin"), await say("rum")];
    await consent(rum);
    await consent(wine);
    await say("tea");
    await consent(gin);
    expect((await say("list")).text).toBe("apples,ok,bread,ok,aside,noted,rum,ok,wine,ok,tea,ok,gin,ok");
  });

  it.each(["messages", "delta-messages"])("keep another task's edit: %s", async (agent) => {
    const { wine, say } = await overtaken(agent);
    await say("redact");
    await consent(wine);
    expect((await say("list")).text).toBe("apples,***,bread,ok,redact,ok,wine,ok");
  });

  it("keep each call beside its result in a prebuilt agent", async () => {
    model.script(({ user, results }) => {
      const name = needsConsent(user) ? "guarded_note" : "note";
      return results.length > 0 ? "ok" : { calls: [{ name, arguments: { text: user }, id: "same" }] };
    });
    const { wine, say } = await overtaken("prebuilt");
    await client.approve((await pendingApprovals(client, wine.id))[0]!.id);
    await ended(client, wine.id);
    await say("milk");
    const [, ...sent] = model.requests.at(-1)!.body.messages;
    expect(sent.map(({ role, content }) => (role === "user" ? content : role))).toEqual(
      ["apples", "bread", "wine", "milk"].flatMap((item) => [item, "assistant", "tool", "assistant"]).slice(0, -1),
    );
  });

  it("hold once an exchange that went by before the task was handed to the graph", async () => {
    const { say } = talkTo("messages");
    const handed = await say("pears", "desk");
    await say("bread");
    await consent(handed);
    expect((await say("list")).text).toBe("bread,ok,pears,Who?,yes,ok");
  });
});
