import { stemmer } from "stemmer";

const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}ー`;
/** A run of a script whose words are not parted by spaces, a number with its decimals, or a word. */
const PIECE = new RegExp(
  String.raw`(?<run>[${UNSPACED}]+)|\d+(?:\.\d+)+|(?:(?![${UNSPACED}])[\p{L}\p{M}\p{N}])+`,
  "gu",
);
const MAX_TERM_LENGTH = 64;

/** Words that make a question and say nothing of its subject. Being rare in documents, they would weigh the most. */
const ASKING =
  /\b(?:what|which|who|whom|whose|when|where|why|how(?: many| much)?|do|does|did)\b|为什么|什么|哪[里个些儿]?|多少|怎么样?|如何|请问|[谁吗呢]/g;

const segmenter = new Intl.Segmenter("zh", { granularity: "word" });

/**
 * A text's terms, with repeats: word stems, and for Chinese its words and its pairs of characters. The pairs find
 * the names that the segmenter's dictionary lacks, and that it cuts one way in a query and another in a passage.
 */
export function termsOf(text: string): string[] {
  return Array.from(folded(text).matchAll(PIECE)).flatMap(({ 0: piece, groups }) =>
    groups?.run ? unspacedTerms(piece) : stemmer(piece.slice(0, MAX_TERM_LENGTH)),
  );
}

export function queryTermsOf(query: string): string[] {
  const subject = termsOf(folded(query).replaceAll(ASKING, " "));
  return [...new Set(subject.length > 0 ? subject : termsOf(query))];
}

function folded(text: string): string {
  return text
    .normalize("NFKD")
    .replaceAll(/[\u0300-\u036f\p{Cf}]/gu, "")
    .normalize("NFC")
    .toLowerCase()
    .replaceAll(/['’]s\b|(?<=\d),(?=\d{3}\b)/g, "");
}

function unspacedTerms(run: string): string[] {
  const characters = Array.from(run);
  const pairs = characters.slice(1).map((character, index) => `${characters[index]}${character}`);
  // A word of two characters is among the pairs already.
  const words = Array.from(segmenter.segment(run), ({ segment }) => segment).filter(({ length }) => length !== 2);
  return [...words.map((word) => word.slice(0, MAX_TERM_LENGTH)), ...pairs];
}
