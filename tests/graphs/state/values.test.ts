import { runInNewContext } from "node:vm";
import { Document } from "@langchain/core/documents";
import { AIMessage, HumanMessage, ToolMessage } from "@langchain/core/messages";
import { ChatPromptTemplate } from "@langchain/core/prompts";
import { Command, Overwrite, Send } from "@langchain/langgraph";
import { DeltaSnapshot, MemorySaver } from "@langchain/langgraph-checkpoint";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { showState } from "../../../shared/checkpoints/index.ts";
import { fromJson } from "../../../workers/agent/langgraph/checkpoints/from-json.ts";
import { mergeValues } from "../../../workers/agent/langgraph/checkpoints/merge-values.ts";
import { serialize } from "../../../workers/agent/langgraph/checkpoints/stored-values.ts";
import { toJson } from "../../../workers/agent/langgraph/checkpoints/to-json.ts";
import { Money, portrait, storable } from "./values.ts";

const again = async <Value>(value: Value) => (await fromJson(JSON.parse(JSON.stringify(toJson(value))))) as Value;
const reply = () => new AIMessage({ id: "1", content: "Hi", tool_calls: [{ id: "c", name: "f", args: { n: 1 } }] });

describe("a value comes back as it went in", () => {
  it.for(Object.entries(storable()))("%s", async ([, value]) => {
    expect(portrait(await again(value))).toBe(portrait(value));
  });

  it("whatever it is made of", async () => {
    const key = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("lc", "$taskfleet", "__proto__", "value", "1"));
    const anything = fc.anything({
      key,
      withBigInt: true,
      withDate: true,
      withMap: true,
      withSet: true,
      withNullPrototype: true,
      withSparseArray: true,
      withTypedArray: true,
      stringUnit: "binary",
      maxDepth: 3,
    });
    const property = fc.asyncProperty(anything, anything, async (value, twice) => {
      const message = new ToolMessage({ content: "", tool_call_id: "c", artifact: [value, twice, twice] });
      const whole = await again({ first: twice, message, value, second: twice });
      expect(portrait([whole.value, whole.first, whole.message.artifact])).toBe(
        portrait([value, twice, [value, twice, twice]]),
      );
      expect(whole.second).toBe(whole.first);
    });
    await fc.assert(property, { seed: 21, numRuns: 300 });
  });

  it("with LangGraph's and LangChain's own classes", async () => {
    const send = new Send("tools", { messages: [reply()] }, { timeout: 5 });
    const values = [send, new Overwrite([1n]), new DeltaSnapshot([reply()]), new Command({ goto: [send], update: {} })];
    expect(await again(values)).toStrictEqual(values);
    const template = await again(ChatPromptTemplate.fromMessages([["system", "Be {how}"]]));
    expect(await template.format({ how: "brief" })).toBe("System: Be brief");
  });

  it("with an error of the user's own class, again and again", async () => {
    class Declined extends TypeError {
      readonly status = 402;
    }
    const error = new Declined("No funds");
    const revived = await again(await again(error));
    expect([revived instanceof Declined, revived instanceof TypeError]).toEqual([true, true]);
    expect([revived.message, revived.status, revived.stack]).toEqual(["No funds", 402, error.stack]);
  });

  it("from another realm, or spread from a message", async () => {
    expect(await again(runInNewContext("({ list: [1] })"))).toStrictEqual({ list: [1] });
    // oxlint-disable-next-line typescript/no-misused-spread -- as users do
    const spread = { ...reply(), content: "Edited" };
    expect(await again(spread)).toStrictEqual(spread);
  });

  it("in a size that grows with its objects, and not with the ways to them", async () => {
    let value: object[] = [];
    for (let level = 0; level < 60; level++) value = [value, value];
    expect(JSON.stringify(toJson(value)).length).toBeLessThan(10_000);
    const [left, right] = await again(value);
    expect(left === right).toBe(true);
    expect(JSON.stringify(showState(toJson(value))).includes("[Repeated]")).toBe(true);
  });

  it("with what a node changed in place, which no other run sees", async () => {
    const json = toJson({ messages: [reply()], list: [{ n: 1 }] });
    const load = async () => (await fromJson(json)) as { messages: AIMessage[]; list: { n: number }[] };
    const [changed, renamed, before] = [await load(), await load(), JSON.stringify(json)];
    changed.messages[0]!.tool_calls![0]!.args.more = true;
    changed.list[0]!.n++;
    renamed.messages[0]!.name = "critic";
    expect(JSON.stringify(toJson(changed))).toMatch(/"more":true.*"n":2/);
    expect((await again(renamed)).messages[0]!.name).toBe("critic");
    expect(JSON.stringify(toJson(await load()))).toBe(before);
  });
});

it("converts a message once, though a provider has put one object in two of its fields", async () => {
  const usage = { input_tokens: 1, output_tokens: 1, total_tokens: 2, details: undefined };
  const message = new AIMessage({ content: "Hi", usage_metadata: usage, response_metadata: { usage } });
  const json = toJson(message);
  expect(toJson(message)).toBe(json);
  expect(toJson(await fromJson(json))).toBe(json);
});

it("opens what 0.1.0 stored as LangGraph's serializer does", async () => {
  const { serde } = new MemorySaver();
  const [type, bytes] = await serde.dumpsTyped({
    plain: { a: [1, NaN, undefined], b: undefined, c: new Date(0), lc: 3 },
    messages: [
      new HumanMessage("Hi"),
      reply(),
      new ToolMessage({ content: "", tool_call_id: "c", artifact: { lc: 1 } }),
    ],
    graph: [new Send("tools", { messages: [reply()] }), new DeltaSnapshot([reply()]), new Overwrite(1)],
    classes: [new Map([[1, new Set([reply()])]]), /a/g, new Error("no"), new Uint8Array([1]), Buffer.from("a")],
    instances: [new Document({ pageContent: "a" }), new Money()],
  });
  const opened = await fromJson(JSON.parse(Buffer.from(bytes).toString()));
  expect(opened).toStrictEqual(await serde.loadsTyped(type, bytes));
  expect(() => toJson(opened)).not.toThrow();
});

describe("a value that would come back as something else is refused", () => {
  class Basket extends Map {}
  class Note extends HumanMessage {}
  class Busy extends Error {
    retryIn() {
      return 1;
    }
  }
  const { Document: Own } = {
    Document: class {
      pageContent = "";
      print() {}
    },
  };
  const deep = Array.from({ length: 5000 }).reduce((inner) => ({ inner }), {});

  it.for<[string, unknown]>([
    ["cart.items[1].price is an instance of Money", { items: [1, { price: new Money() }] }],
    ['cart["on change"] is a function', { "on change": () => {} }],
    ["cart.toJSON is a function", { toJSON: () => 1 }],
    ["cart.a[0] is a symbol", new Map([["a", new Set([Symbol("s")])]])],
    ["cart is an object with the key Symbol(s)", { [Symbol("s")]: 1 }],
    [
      "cart[0].artifact is an instance of Promise",
      [new ToolMessage({ content: "", tool_call_id: "", artifact: again(1) })],
    ],
    ["cart is an instance of Basket", new Basket()],
    ["cart is an instance of Note", new Note("Hi")],
    ["cart is an instance of Busy", new Busy()],
    ["cart is an instance of Document", new Own()],
    ["cart is an object with a prototype of its own", Object.create({ inherited: 1 })],
    ["… is more than 500 levels deep", deep],
  ])("%s", ([message, value]) => {
    expect(() => serialize("cart", value, JSON.stringify)).toThrow(message);
  });
});

describe("a merge", () => {
  const merge = (base: unknown, theirs: unknown, ours: unknown) =>
    mergeValues({ base, theirs, ours }, { writes: { theirs: 1, ours: 1 }, onNumberReplaced() {} });
  const dictionary = (fields: object) => Object.assign(Object.create(null), fields);
  const page = (pageContent: string) => new Document({ id: "d", pageContent });

  it.for<[string, unknown, unknown, unknown, unknown]>([
    ["BigInts", [1n], [1n, 2n], [1n, 3n], [1n, 2n, 3n]],
    [
      "sets in a list",
      [new Set([1]), new Set([2])],
      [new Set([2])],
      [new Set([1]), new Set([2]), 3],
      [new Set([2]), 3],
    ],
    ["an invalid date", new Date(NaN), new Date(1), new Date(NaN), new Date(1)],
    ["headers", new Headers(), new Headers(), new Headers({ a: "1" }), new Headers({ a: "1" })],
    ["dictionaries", dictionary({}), dictionary({ a: 1 }), dictionary({ b: 2 }), dictionary({ a: 1, b: 2 })],
    ["undefined", { a: 1, b: 1 }, { a: undefined, b: 1 }, { a: 1, c: undefined }, { a: undefined, c: undefined }],
    ["a document that both edited", [page("a")], [page("b")], [page("c")], [page("c")]],
  ])("keeps %s", ([, base, theirs, ours, merged]) => {
    expect(portrait(merge(base, theirs, ours))).toBe(portrait(merged));
  });

  it("keeps a value that holds itself", () => {
    const looped = (fields: object) => Object.assign(fields, { self: fields });
    expect(portrait(merge(looped({ a: 0, b: 0 }), looped({ a: 1, b: 0 }), looped({ a: 0, b: 2 })))).toBe(
      portrait(looped({ a: 1, b: 2 })),
    );
  });
});
