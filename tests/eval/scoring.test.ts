import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { judgeCall, ToolCallRow } from "../../bench/eval/bfcl.ts";
import { isRoutedRightly, RoutingRow } from "../../bench/eval/routing.ts";
import { readSet } from "../../bench/eval/sets.ts";
import { evaluateFlights, evaluateWeather, WeatherRow } from "../../bench/eval/slots.ts";

const rig = { model: "offline", concurrency: 1, miss() {} };

test("a set is read however it was saved, a missing one is skipped, and a bad line is named", () => {
  const folder = mkdtempSync(join(tmpdir(), "sets-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const row = { text: "Is it raining?", lang: "en", route: "weather" };
  writeFileSync(join(folder, "routing-test.JSONL"), `\uFEFF${JSON.stringify(row)}\r\n\r\n`);
  writeFileSync(join(folder, "routing.jsonl"), `${JSON.stringify(row)}\n{"text": "Hi"}`);
  const read = (...files) => readSet(folder, files, "routing", RoutingRow);
  expect(read("routing-test.JSONL")).toEqual([row]);
  expect(read("README.md")).toBeUndefined();
  expect(() => read("routing.jsonl")).toThrow(/^routing.jsonl, line 2: lang/);
});

test.each([
  ["weather", ["city"], true],
  ["weather", ["weather", "support"], false],
  ["weather", [], false],
  ["none", [], true],
  ["none", ["city"], false],
])("the route %s, sent to %j, is right: %s", (route, chosen, right) => {
  expect(isRoutedRightly({ route }, chosen)).toBe(right);
});

test.each([
  ["right", "Berlin weather on June 2", { location: ["Berlin"], date: ["June 2"], date_iso: "2019-06-02" }],
  ["right", "Any rain?", {}],
  ["unchecked", "Berlin weather on June 2", { location: ["Berlin"], date: ["June 2"] }],
  ["asked", "Berlin weather at Easter", { location: ["Berlin"], date: ["Easter"] }],
  ["garbled", "Rain in Isle of Wight?", { location: ["Isle of Wight"] }],
  ["wrong", "Berlin weather on June 2", { location: ["Berlin"], date: ["June 2"], date_iso: "2019-06-03" }],
  ["wrong", "Berlin weather on June 2", { location: ["Berlin"] }],
  ["wrong", "Berlin weather", { location: ["Berlin", "Ohio"] }],
])("a weather row is %s: %s, labelled %j", async (outcome, text, labels) => {
  const row = WeatherRow.parse({ text, lang: "en", location: [], date: [], ...labels });
  expect(await evaluateWeather([row], rig)).toMatchObject({ [outcome]: 1 });
});

test("a flight row is wrong when its ends are swapped", async () => {
  const [paris, tokyo] = ["Paris", "Tokyo"].map((name) => ({ span: name, value: name }));
  const row = {
    text: "Fly from Paris to Tokyo",
    lang: "en",
    today: "2025-07-23",
    departure_date: null,
    return_date: null,
  };
  const rows = [
    { ...row, origin: paris, destination: tokyo },
    { ...row, origin: tokyo, destination: paris },
  ];
  expect(await evaluateFlights(rows, rig)).toMatchObject({ right: 0.5, wrong: 0.5 });
});

test.each([
  ["paint_wall", { colour: "Sky-blue" }, true, true],
  ["paint_wall", { colour: "sky blue", sizes: [2, 3] }, true, true],
  ["paint_wall", { colour: "sky blue", sizes: [3, 2] }, true, false],
  ["paint_wall", { colour: "sky blue", coats: 2 }, true, false],
  ["paint_wall", {}, true, false],
  ["paint_door", { colour: "sky blue" }, false, false],
])("the call %s %j has the right tool: %s, and arguments: %s", (name, given, rightTool, rightCall) => {
  const row = ToolCallRow.parse({
    messages: [{ role: "user", content: "Paint the wall sky blue" }],
    functions: [],
    ground_truth: [{ "paint.wall": { colour: ["sky blue"], sizes: [[2, 3], ""] } }],
  });
  expect(judgeCall(row, { name, arguments: given })).toEqual({ rightTool, rightCall });
});
