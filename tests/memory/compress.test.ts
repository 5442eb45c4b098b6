import { AIMessage, HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import fc from "fast-check";
import { expect, test } from "vitest";
import { compress } from "../../workers/agent/models/prompt/compress.ts";
import { summarize } from "../../workers/agent/models/prompt/summary.ts";

const rows = Array.from({ length: 30 }, (_, id) => ({ id, region: id % 2 ? "North" : "华东", note: `Order ${id}` }));
const long = JSON.stringify({ total: 30, rows });

test("a summary keeps the short values, and a list's length, first item and ranges", () => {
  expect(JSON.parse(summarize(long))).toEqual({
    total: 30,
    rows: [rows[0], "… 30 in all: id 0 to 29; region 华东|North"],
  });
  expect(summarize("😀".repeat(500))).toBe(`${"😀".repeat(120)}… (1000 characters)`);
});

test("the summary of any JSON is JSON", () => {
  fc.assert(fc.property(fc.json(), (text) => void JSON.parse(summarize(text))));
});

test("only what can be read again is shortened, and only a read is told to be made again", () => {
  const results = [
    ["list", long],
    ["graphs_own", long],
    ["list", '{"total":30}'],
    ["list", long, "error"],
    ["book", long],
    ["ask_user", long],
    ["delegate", long],
    ["load_skill", long],
  ];
  const messages = [
    new SystemMessage(long),
    new HumanMessage(long),
    new AIMessage({ content: long, tool_calls: results.map(([name], id) => ({ id: String(id), name, args: {} })) }),
    ...results.map(([, content, status], id) => new ToolMessage({ tool_call_id: String(id), content, status })),
    new HumanMessage("Next"),
  ];
  const tools = [
    { name: "list", kind: "read" },
    { name: "book", kind: "write" },
  ];
  const sent = (compression) => compress({ compression, tools }, messages).messages;

  const changed = sent({ keepTurns: 1 }).filter((message, place) => message !== messages[place]);
  expect(changed.map(({ tool_call_id, text }) => [tool_call_id, text])).toEqual([
    ["0", `[Shortened; call again for all] ${summarize(long)}`],
    ["1", `[Shortened] ${summarize(long)}`],
  ]);
  expect(sent({ keepTurns: 2 })).toEqual(messages);
  expect(sent(undefined)).toEqual(messages);
});
