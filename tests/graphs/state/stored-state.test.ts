import { AIMessage, HumanMessage, RemoveMessage, type BaseMessage } from "@langchain/core/messages";
import {
  Annotation,
  entrypoint,
  getPreviousState,
  interrupt,
  MessagesAnnotation,
  MessagesDeltaValue,
  REMOVE_ALL_MESSAGES,
  Send,
  START,
  StateGraph,
  StateSchema,
  task,
  UntrackedValue,
} from "@langchain/langgraph";
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { oneNode, sharedFleet } from "./rig.ts";
import { Money, portrait, storable } from "./values.ts";

const { declare, answer, fleet } = sharedFleet();

/** The names of the values that are not as they were made. */
function altered(values: unknown): string {
  const names = Object.entries(storable()).flatMap(([name, value]) =>
    portrait(Reflect.get(Object(values), name)) === portrait(value) ? [] : name,
  );
  return `altered: ${names.join() || "none"}`;
}

const Any = Annotation.Root({ text: Annotation<string>, values: Annotation<unknown>, more: Annotation<unknown> });
const byText = { input: ({ text }: { text: string }) => ({ text }), output: ({ text }: { text: string }) => text };
const bare = { input: ({ text }: { text: string }) => text, output: String };

describe("every value comes back", () => {
  const channels = declare(
    "channels",
    () => {
      const fields = Object.fromEntries(Object.keys(storable()).map((name) => [name, Annotation<unknown>()]));
      return new StateGraph(Annotation.Root({ ...fields, text: Annotation<string> }))
        .addNode("write", ({ text }) => (text === "write" ? { ...storable(), text } : {}))
        .addNode("read", (state) => ({ text: `${interrupt("Now?")} ${altered(state)}` }))
        .addEdge(START, "write")
        .addEdge("write", "read")
        .compile();
    },
    byText,
  );
  it("from a channel, after a pause and in the context's next task, and the history shows it as JSON", async () => {
    const first = await answer(await channels("write"));
    expect(first.text).toBe("yes altered: none");
    expect((await answer(await channels("keep", first.contextId))).text).toBe("yes altered: none");
    const { items } = await fleet().client.history(first.contextId, { values: true, limit: 1 });
    expect(items[0]?.values).toMatchObject({
      dates: { 0: "2026-03-01T10:00:00.123Z" },
      documents: [{ pageContent: "text" }],
      messages: { 4: { lc: 1, id: ["langchain_core", "messages", "HumanMessage"], kwargs: { content: "Hi" } } },
      tangled: { children: [{ name: "child", parent: "[Circular]" }] },
    });
  });

  const pending = declare(
    "pending",
    () =>
      new StateGraph(Any)
        .addNode("write", () => ({ values: storable() }))
        .addNode("wait", () => ({ more: interrupt("Now?") }))
        .addNode("send", (given: unknown) => ({
          text: `${interrupt("And now?")} ${altered(Object(given).get("all"))}`,
        }))
        .addEdge(START, "write")
        .addEdge(START, "wait")
        // A Send makes its own copy of plain objects.
        .addConditionalEdges("write", ({ values }) => new Send("send", new Map([["all", values]])))
        .compile(),
    { ...byText, output: ({ text, values }: typeof Any.State) => `${text}, ${altered(values)}` },
  );
  it("from a pending write, and from a Send", async () => {
    expect((await answer(await answer(await pending()))).text).toBe("yes altered: none, altered: none");
  });

  const functional = declare(
    "functional",
    () => {
      const make = task("make", async () => storable());
      return entrypoint("flow", async () => {
        const values = getPreviousState() ?? (await make());
        interrupt("Now?");
        return entrypoint.final({ value: `${getPreviousState() ? "saved" : "made"} ${altered(values)}`, save: values });
      });
    },
    bare,
  );
  it("from a task's result, and from what an entrypoint saved", async () => {
    const first = await answer(await functional());
    expect(first.text).toBe("made altered: none");
    expect((await answer(await functional("go", first.contextId))).text).toBe("saved altered: none");
  });

  const merging = declare(
    "merging",
    () =>
      new StateGraph(
        Annotation.Root({
          ...Any.spec,
          added: Annotation<unknown[]>({ reducer: (all, more) => [...all, ...more], default: () => [] }),
        }),
      )
        .addNode("node", ({ text, values, added }) => {
          if (text === "read") return { text: [values, ...added].map((each) => altered(each)).join(", ") };
          if (text === "slow") interrupt("Now?");
          const half = Object.entries(storable()).filter((_, place) => place % 2 === Number(text === "slow"));
          return { values: Object.fromEntries(half), added: [storable()] };
        })
        .addEdge(START, "node")
        .compile(),
    byText,
  );
  it("through a merge, with a reducer and without", async () => {
    const slow = await merging("slow");
    await merging("quick", slow.contextId);
    await answer(slow);
    expect((await merging("read", slow.contextId)).text).toBe("altered: none, altered: none, altered: none");
  });
});

describe("a value that cannot be stored", () => {
  let reached = 0;
  const refused = declare(
    "refused",
    () =>
      new StateGraph(Any)
        .addNode("write", ({ text }) => (text === "channel" ? { values: { items: [{ price: new Money() }] } } : {}))
        .addNode("next", () => (reached++, {}))
        .addNode("flow", async () => ({ more: await task("price", async () => [new Money()])() }))
        .addEdge(START, "write")
        .addConditionalEdges("write", ({ text }) =>
          text === "send" ? new Send("next", { done: () => {} }) : text === "task" ? "flow" : "next",
        )
        .addEdge("flow", "next")
        .compile(),
    byText,
  );
  it.for([
    ["channel", 'The channel "values" cannot be stored: values.items[0].price is an instance of Money'],
    ["send", "A Send cannot be stored: send.args.done is a function"],
    ["task", "The result of a task() cannot be stored: result[0] is an instance of Money"],
  ])("fails the task at once, and is named: %s", async ([text, message]) => {
    const failed = await refused(text);
    expect(failed).toMatchObject({ state: "failed", attempts: 1, error: { code: "unstorable_state" } });
    expect(failed.error?.message).toContain(message);
    expect(failed.error?.message).toContain("UntrackedValue");
    expect(reached).toBe(0);
  });

  const untracked = declare(
    "untracked",
    () => {
      const State = new StateSchema({ text: z.string(), client: new UntrackedValue<Money>() });
      const inner = new StateGraph(new StateSchema({ text: z.string() }))
        .addNode("ask", ({ text }) => ({ text: `${text} ${interrupt({ question: "Now?", price: new Money() })}` }))
        .addEdge(START, "ask")
        .compile();
      return new StateGraph(State)
        .addNode("use", ({ client }) => ({ text: String(client.cents), client: new Money() }))
        .addNode("inner", (state) => inner.invoke(state))
        .addConditionalEdges(START, (state) => new Send("use", state))
        .addEdge("use", "inner")
        .compile();
    },
    { ...byText, input: () => ({ text: "", client: new Money() }) },
  );
  it("may be in an UntrackedValue, through the input, a Send and a subgraph, and in a question", async () => {
    expect((await answer(await untracked())).text).toBe("1999 yes");
  });

  const leaves = declare("leaves", () => oneNode(() => "fine").compile(), {
    input: ({ text }: { text: string }) => ({ log: [text === "bad" ? new Money() : text] }),
  });
  it("spoils no later task of its context", async () => {
    const { contextId } = await leaves("one");
    expect((await leaves("bad", contextId)).error?.message).toContain("input.log[0] is an instance of Money");
    expect((await leaves("two", contextId)).text).toBe("one fine two fine");
  });
});

describe.for([
  ["messages", MessagesAnnotation],
  ["delta-messages", new StateSchema({ messages: MessagesDeltaValue }) as unknown as typeof MessagesAnnotation],
] as const)("removed %s", ([name, State]) => {
  const said = (messages: BaseMessage[]) => messages.filter((each) => HumanMessage.isInstance(each));
  const chat = declare(
    name,
    () =>
      new StateGraph(State)
        .addNode("node", ({ messages }) => {
          const text = messages.at(-1)!.text;
          if (text.endsWith("?")) interrupt("Now?");
          const ids = text.startsWith("wipe")
            ? [REMOVE_ALL_MESSAGES]
            : text.startsWith("drop")
              ? [messages[0]!.id!]
              : [];
          const reply = new AIMessage(String(said(messages).map((each) => each.text)));
          return { messages: [...ids.map((id) => new RemoveMessage({ id })), reply] };
        })
        .addEdge(START, "node")
        .compile(),
    { input: undefined, output: undefined },
  );

  it.for([
    ["drop", "two,drop,end"],
    ["wipe", "end"],
  ])("stay removed in the next task: %s", async ([text, left]) => {
    const { contextId } = await chat("one");
    for (const each of ["two", text]) await chat(each, contextId);
    expect((await chat("end", contextId)).text).toBe(left);
  });

  it.for([
    ["drop?", "two", "two,drop?,end"],
    ["wipe?", "two", "two,end"],
    ["two?", "drop", "drop,two?,end"],
    ["two?", "wipe", "two?,end"],
  ])("stay removed when %s waits while %s completes", async ([slow, quick, left]) => {
    const { contextId } = await chat("one");
    const waiting = await chat(slow, contextId);
    await chat(quick, contextId);
    await answer(waiting);
    expect((await chat("end", contextId)).text).toBe(left);
  });
});
