import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import type { Queryable } from "../../shared/db/index.ts";
import { joinValues, packRows, PieceWriter } from "../../shared/large-values/index.ts";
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
