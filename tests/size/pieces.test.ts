import { isDeepStrictEqual } from "node:util";
import { Document } from "@langchain/core/documents";
import { AIMessage, HumanMessage, ToolMessage } from "@langchain/core/messages";
import { Send } from "@langchain/langgraph";
import { DeltaSnapshot, MemorySaver } from "@langchain/langgraph-checkpoint";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import type { Queryable } from "../../shared/db/index.ts";
import { joinValues, packRows, PieceWriter } from "../../shared/large-values/index.ts";
import { fromStateJson, toStateJson } from "../../workers/agent/langgraph/checkpoints/state-json.ts";
import { forgetCachedValues, png, words } from "./meter.ts";

const origin = { tenant: "t", contextId: "c", rootId: "r" };

/** Stores values as a run does, in a Map, and gives the bytes that each has added. */
function shelf() {
  const stored = new Map<string, string>();
  const writer = new PieceWriter(origin);
  const query = async (_text: string, [ids]: string[][]) => ({
    rows: ids!.map((id) => ({ id, value: stored.get(id) })),
  });
  return {
    put: async (value: unknown) => {
      const text = writer.cut(value, "context");
      const { rows, uses } = packRows(await writer.takeRows(), origin);
      const added = [
        ...uses.map(({ id, text }) => ({ id, value: text })),
        ...rows.map(({ row }) => row).filter(({ id }) => id),
      ];
      for (const { id, value } of added) stored.set(String(id), String(value));
      return { text, bytes: text.length + JSON.stringify(added).length };
    },
    get: async (text: string) => (await joinValues({ query } as unknown as Queryable, [text]))[0],
  };
}

describe("pieces", () => {
  const awkward = fc.constantFrom(
    "\uFDD0",
    "\uFDD0!",
    `\uFDD0${"a".repeat(43)}:5;`,
    "rest",
    "__proto__",
    "\0",
    "\ud83d",
    "😀",
    "\\ufdd0",
    '"\n',
    "data",
  );
  const text = fc.oneof(
    awkward,
    fc.string(),
    fc.tuple(fc.array(awkward), fc.nat(900)).map(([parts, times]) => parts.join("x").repeat(times)),
    fc.constant(png(20_000)),
  );
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 2 },
      text,
      fc.integer(),
      fc.constant(null),
      fc.array(tie("value"), { maxLength: 24, size: "max" }),
      fc.dictionary(fc.oneof(awkward, fc.string()), tie("value"), { maxKeys: 24, size: "max" }),
    ),
  }));

  it("give back any JSON exactly", async () => {
    forgetCachedValues();
    await fc.assert(
      fc.asyncProperty(value, async (json) => {
        const { put, get } = shelf();
        return JSON.stringify(await get((await put(json)).text)) === JSON.stringify(json);
      }),
      { numRuns: 60 },
    );
  });

  const items = Array.from({ length: 2_000 }, () => words(200));
  const record = Object.fromEntries(items.entries());
  it.for([
    ["a list that gains an item", items, [...items, "more"]],
    ["a window that slides", items, [...items.slice(1), "more"]],
    ["a list with one item changed", items, items.with(1_000, "other")],
    ["a text that gains a first line", items.join("\n"), ["more", ...items].join("\n")],
    ["a text with no spaces that grows", png(300_000).slice(0, -200), undefined],
    ["a record that gains a field", record, { ...record, more: 1 }],
  ] as const)("share most of %s", async ([, before, after]) => {
    const { put, get } = shelf();
    const next = after ?? `${before}more`;
    const [first, second] = [await put(before), await put(next)];
    expect(second.bytes).toBeLessThan(first.bytes / 20);
    expect(isDeepStrictEqual(await get(second.text), next)).toBe(true);
  });
});

describe("a state's JSON", () => {
  const { serde } = new MemorySaver();
  const reply = () =>
    new AIMessage({
      id: "1",
      content: [{ type: "text", text: "Hi" }],
      tool_calls: [{ id: "c", name: "f", args: { lc: 1 } }],
    });
  const loop: Record<string, unknown> = { name: "loop" };
  loop.self = loop;

  it.for<[string, unknown]>([
    ["plain data", { a: [1, NaN, undefined, null], b: undefined, c: new Date(0), lc: 3 }],
    [
      "messages",
      [
        new HumanMessage("Hi"),
        reply(),
        new ToolMessage({ content: "", tool_call_id: "c", artifact: new Map([[1, 2]]) }),
      ],
    ],
    ["sends", [new Send("tools", { messages: [reply()] })]],
    ["a snapshot", new DeltaSnapshot([reply()])],
    [
      "other classes",
      [new Set([1]), /a/g, new Error("no"), new Uint8Array([1]), Buffer.from("a"), new Document({ pageContent: "a" })],
    ],
    ["a value that holds itself", loop],
    ["nothing", undefined],
  ])("is what LangGraph makes of %s", async ([, value]) => {
    const [type, bytes] = await serde.dumpsTyped(value);
    const json = await toStateJson(serde, value);
    expect(JSON.stringify(json)).toBe(new TextDecoder().decode(bytes));
    for (let time = 0; time < 2; time++)
      expect(await fromStateJson(serde, json)).toStrictEqual(await serde.loadsTyped(type, bytes));
  });

  it("has what a node changed in place, which no other run sees", async () => {
    const json = await toStateJson(serde, { messages: [reply()], list: [{ n: 1 }] });
    const load = async () => (await fromStateJson(serde, json)) as { messages: AIMessage[]; list: { n: number }[] };
    const [changed, before] = [await load(), JSON.stringify(json)];
    changed.messages[0]!.tool_calls![0]!.args.more = true;
    changed.list[0]!.n++;
    expect(JSON.stringify(await toStateJson(serde, changed))).toMatch(/"more":true.*"n":2/);
    expect(JSON.stringify(await toStateJson(serde, await load()))).toBe(before);
    expect((await load()).messages[0]!.tool_calls![0]!.args).toEqual({ lc: 1 });
  });
});
