import type { Message } from "../../sdk/client/schemas.ts";

// Whether a reply confirms a call. A yes that is missed only makes the agent propose again, while a false one runs the
// tool, so these lists are short. docs/tools.md has them too.

const ENGLISH = [
  "yes",
  "y",
  "yeah",
  "yep",
  "yup",
  "ok",
  "okay",
  "sure",
  "confirm",
  "confirmed",
  "i confirm",
  "approve",
  "go ahead",
  "do it",
];
const CHINESE = [
  "是",
  "是的",
  "对",
  "对的",
  "好",
  "好的",
  "好啊",
  "行",
  "可以",
  "可以的",
  "确认",
  "确定",
  "同意",
  "没问题",
];
/** These may follow a yes. Before one they can make a request of it, as in "please confirm". */
const COURTESIES = ["please", "thanks", "thank you", "谢谢"];
const SIMPLIFIED: Record<string, string> = { 對: "对", 確: "确", 認: "认", 沒: "没", 問: "问", 題: "题", 謝: "谢" };

const MAX_LENGTH = 200;
const QUESTION_MARK = /[?¿‽؟⸮⸘]/u;
const SEPARATORS = /[\s\p{P}\p{Cf}~]+/gu;

/** A separator may stand anywhere in a phrase, as in "O.K." and "确 认". */
function anyOf(phrases: string[]): string {
  return `(?:${phrases.map((phrase) => phrase.replaceAll(" ", "").split("").join(" ?")).join("|")})`;
}

/** Chinese repeats a yes for warmth, as in 好的好的. */
const REPEATED = CHINESE.flatMap((yes) => [yes.repeat(2), yes.repeat(3)]);
const YES = anyOf([...ENGLISH, ...CHINESE, ...REPEATED]);
// Several need a separator between them, because run together they can mean something else: 好是好 is "well, yes, but".
const WHOLLY_YES = new RegExp(`^${YES}(?: ${YES}){0,3}(?: ?${anyOf(COURTESIES)}){0,2}$`, "u");

export function isYes({ text, data, files = [] }: Message): boolean {
  const trimmed = text.trim();
  if (data != null || files.length > 0 || trimmed.length > MAX_LENGTH) return false;
  const folded = trimmed
    .normalize("NFKC")
    .toLowerCase()
    .replaceAll(/\p{Script=Han}/gu, (character) => SIMPLIFIED[character] ?? character);
  return !QUESTION_MARK.test(folded) && WHOLLY_YES.test(folded.replaceAll(SEPARATORS, " ").trim());
}
