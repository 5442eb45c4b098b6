import { stemmer } from "stemmer";

const GRAMMAR = new Set(
  `a about all also am an and any are as at be been but by can could did do does find for from get give had has have he hello
  her hey hi him his how i if in is it its just know let like me more much my need no not now of on one or our out please
  she should show so some tell than thank thanks that the their them then there these they this those to too up us want
  was we were what when where which who why will with would you your`.split(/\s+/),
);
const CHINESE_GRAMMAR =
  /你好|您好|谢谢|请问|[帮给]我|帮忙|告诉|一[个下家些]|可以|什么|怎么样?|如何|[的了吗呢啊呀请我你是把和]/g;
const UNSPACED = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}]+/gu;

/** A text's terms, each with the share of a word that it stands for. */
export type Terms = Map<string, number>;

/** Word stems and pairs of words; in Chinese, which has no spaces, characters and pairs of characters. */
export function termsOf(text: string): Terms {
  const plain = text
    .normalize("NFKC")
    .toLowerCase()
    .replaceAll(/[\w.+-]+@[\w.-]+/g, " email ")
    .replaceAll(/['’](s|m|d|ve|ll|re)\b/g, "")
    .replaceAll(/\bcan ?not\b/g, "cant")
    .replaceAll(/\bhelp me\b|['’]/g, "");
  const terms: Terms = new Map();

  const words = plain.replaceAll(UNSPACED, " ").match(/\p{L}+/gu) ?? [];
  const stems = words.map((word) => stemmer(word));
  for (const [index, word] of words.entries()) {
    const next = words[index + 1];
    if (!GRAMMAR.has(word)) terms.set(`${stems[index]}`, 1);
    if (next && !(GRAMMAR.has(word) && GRAMMAR.has(next))) terms.set(`${stems[index]} ${stems[index + 1]}`, 0.5);
  }
  for (const run of plain.replaceAll(CHINESE_GRAMMAR, " ").match(UNSPACED) ?? []) {
    const characters = Array.from(run);
    for (const [index, character] of characters.entries()) {
      terms.set(character, 0.25);
      if (index > 0) terms.set(`${characters[index - 1]}${character}`, 1);
    }
  }
  return terms;
}
