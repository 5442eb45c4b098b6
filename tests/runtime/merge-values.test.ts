import { AIMessage, HumanMessage } from "@langchain/core/messages";
import { expect, it, vi } from "vitest";
import { mergeValues } from "../../workers/agent/langgraph/checkpoints/merge-values.ts";

const line = (name: string, qty: number) => ({ qty, name });
const [hi, hello, summary] = [
  new HumanMessage({ id: "1", content: "hi" }),
  new AIMessage({ id: "2", content: "hello" }),
  new AIMessage({ id: "3", content: "so far" }),
];

it.for<[name: string, base: unknown, theirs: unknown, ours: unknown, merged: unknown]>([
  ["a change by one side", "a", "b", "a", "b"],
  ["two texts", "a", "b", "c", "c"],
  ["additions to a text", "a.", "a. b.", "a. c.", "a. b. c."],
  ["ids that begin alike", "order-1", "order-10", "order-11", "order-11"],
  ["a count", 4, 6, 5, 7],
  ["a count that goes down", 4, 3, 3, 2],
  ["the same item twice", ["a"], ["a", "b"], ["a", "b"], ["a", "b", "b"]],
  ["a list that is emptied", ["a"], ["a", "b"], [], ["b"]],
  ["a removal by each side", ["a", "a", "b", "c"], ["a", "b", "c"], ["a", "a", "c", "d"], ["a", "c", "d"]],
  ["additions at the front", ["a"], ["b", "a"], ["c", "a"], ["b", "c", "a"]],
  ["a list that is sorted", ["b", "a"], ["a", "b"], ["b", "a", "c"], ["a", "b", "c"]],
  ["a list that each side writes anew", ["a"], ["b"], ["c"], ["c"]],
  ["messages that each side writes anew", [hi], [hello], [summary], [hello, summary]],
  ["edits of an item", [line("a", 1)], [line("a", 2), line("b", 1)], [line("a", 2)], [line("a", 3), line("b", 1)]],
  ["items with ids", [{ id: 1 }], [{ id: 1, a: 1 }], [{ id: 1, b: 1 }, 2], [{ id: 1, a: 1, b: 1 }, 2]],
  ["fields", { a: 1, b: 1 }, { a: 1, c: [1] }, { a: 5, b: 1, c: [2] }, { a: 5, c: [1, 2] }],
  ["two different things", { id: 1, qty: 1 }, { id: 2, qty: 3 }, { id: 3, qty: 1 }, { id: 3, qty: 1 }],
  ["a field that a prototype has", {}, { constructor: "a" }, { b: 1 }, { constructor: "a", b: 1 }],
  ["sets", new Set([1]), new Set([1, 2]), new Set([2, 3]), new Set([2, 3])],
  ["maps", new Map([[1, ["a"]]]), new Map([[1, ["a", "b"]]]), new Map([[1, []]]), new Map([[1, ["b"]]])],
  ["values of different types", null, ["a"], "b", "b"],
])("merges %s", ([, base, theirs, ours, merged]) => {
  const facts = { writes: { theirs: 2, ours: 1 }, onNumberReplaced: vi.fn() };
  expect(mergeValues({ base, theirs, ours }, facts)).toEqual(merged);
  expect(facts.onNumberReplaced).not.toHaveBeenCalled();
});

it.for([
  [0, 7, 9],
  [2, 5, 3],
  [2, 1, 3],
  [1.5, 2.5, 2.5],
])("does not add up a number that went from %d to %d and to %d, and says so", ([base, theirs, ours]) => {
  const facts = { writes: { theirs: 1, ours: 1 }, onNumberReplaced: vi.fn() };
  expect(mergeValues({ base, theirs, ours }, facts)).toBe(ours);
  expect(facts.onNumberReplaced).toHaveBeenCalledOnce();
});
