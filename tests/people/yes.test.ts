import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { isYes } from "../../shared/approvals/yes.ts";

it.for([
  "yes",
  " YES!! ",
  "Yes.\n",
  "ｙｅｓ！",
  "O.K.",
  "go  ahead",
  "Yes, please",
  "ok thanks",
  "yes, go ahead",
  '"yes"',
  "yes\u200b",
  "确认",
  "確認。",
  "确 认",
  "好的～",
  "好的好的",
  "对对对",
  "Yup",
  "好的，确认",
  "沒問題！",
  "對",
  "是的，謝謝",
  "「确认」",
])("takes %j for a yes", (text) => expect(isYes({ text })).toBe(true));

it.for([
  "yes?",
  "yes？",
  "ok?!",
  "yes but on Friday",
  "yes, 2",
  "no",
  "not ok",
  "ok no",
  "yesterday",
  "yes 👎",
  "please confirm",
  "thanks",
  "!",
  "好吗",
  "是吧",
  "不是",
  "好不好",
  "好是好",
  "确认？",
  "好的，改成周五",
  "请确认",
  "y ".repeat(100_000),
])("takes reply %# for no yes", (text) => expect(isYes({ text })).toBe(false));

it("takes no yes with data or files, unless those are left empty", () => {
  expect(isYes({ text: "yes", data: { day: "Friday" } })).toBe(false);
  expect(isYes({ text: "yes", data: false })).toBe(false);
  expect(isYes({ text: "yes", files: [{ bytes: "" }] })).toBe(false);
  expect(isYes({ text: "yes", data: null, files: [] })).toBe(true);
});

it("takes each word that the docs list", () => {
  const rows = readFileSync("docs/tools.md", "utf8").match(/^\| (English|Chinese) .*/gm) ?? [];
  const words = rows.flatMap((row) => Array.from(row.matchAll(/`(.+?)`/g), ([, word]) => word!));
  expect(words.length).toBeGreaterThan(20);
  expect(words.filter((text) => !isYes({ text }))).toEqual([]);
});
