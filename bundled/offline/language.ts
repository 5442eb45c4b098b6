/** Full-width letters, digits and punctuation become plain ones, and invisible characters go. */
export function clean(text: string): string {
  return text
    .normalize("NFKC")
    .replaceAll(/\p{Cf}/gu, "")
    .replaceAll(/[‘’]/g, "'")
    .replaceAll(/[^\S\n]+/g, " ")
    .trim();
}

/** An English sentence may hold a Chinese name, and a Chinese one an English name or an email address. */
export function isChinese(text: string): boolean {
  const characters = text.match(/\p{Script=Han}/gu)?.length ?? 0;
  const englishGrammar = /(?<![\w.@])(the|my|to|in|for|from|is|of)\s/i.test(text);
  return characters > (englishGrammar ? 6 : 0);
}

/** Chooses between two wordings of one thing. */
export type Say = (english: string, chinese: string) => string;

export function inLanguageOf(text: string): Say {
  const chinese = isChinese(text);
  return (english, inChinese) => (chinese ? inChinese : english);
}

const NUMBER_WORDS = "one two three four five six seven eight nine ten".split(" ");
const DIGITS = "零一二三四五六七八九";

/** The source of a pattern for a small number, in digits or in words. */
export const COUNT = String.raw`(?:(?<![\d.])\d{1,3}(?!\d)|\b(?:${NUMBER_WORDS.join("|")})\b|[一二两三四五六七八九十]{1,3})`;

export function numberOf(count: string): number {
  const word = NUMBER_WORDS.indexOf(count.toLowerCase());
  if (word >= 0 || /\d/.test(count)) return word + 1 || Number(count);
  const [ones = 0, tens = 0] = count
    .replace("两", "二")
    .replace(/^十/, "一十")
    .split("十")
    .map((digit) => DIGITS.indexOf(digit))
    .toReversed();
  return tens * 10 + ones;
}
