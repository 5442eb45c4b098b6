/** In UTF-8 bytes, which come to about as many tokens in Chinese as in English. Small embedding models take only 512. */
const PASSAGE_BYTES = 1000;
const OVERLAP_BYTES = 150;

/** The splitter cuts before a separator, which would give a full stop to the next passage. So each gets a mark. */
const MARK = "\u001f";
const SENTENCE_END = /[.!?] |[。！？；]/g;

export interface Passage {
  /** Null in a document that has no pages. */
  page: number | null;
  text: string;
}

/** The same for every way of saving one text: with a BOM, other line ends, trailing spaces or decomposed accents. */
export function tidyText(text: string): string {
  return text
    .normalize("NFC")
    .replaceAll(/\r\n?/g, "\n")
    .replaceAll(/(?![\n\t\f])[\p{Cc}\u200b\ufeff]/gu, "")
    .replaceAll("\u00a0", " ")
    .replaceAll(/(?<![ \t])[ \t]+$/gm, "")
    .replaceAll(/\n{3,}/g, "\n\n")
    .replaceAll(/^\n+|\n+$/g, "");
}

/** Cuts at a heading if it can, else at a paragraph, a sentence, a line or a word. */
export async function passagesOf(text: string): Promise<Passage[]> {
  const { RecursiveCharacterTextSplitter } = await import("@langchain/textsplitters");
  const splitter = new RecursiveCharacterTextSplitter({
    chunkSize: PASSAGE_BYTES,
    chunkOverlap: OVERLAP_BYTES,
    lengthFunction: (piece) => Buffer.byteLength(piece),
    separators: ["\n# ", "\n## ", "\n### ", "\n\n", MARK, "\n", " ", ""],
  });
  const pages = text.split("\f");
  const passages: Passage[] = [];
  for (const [index, content] of pages.entries()) {
    const page = pages.length > 1 ? index + 1 : null;
    for (const piece of await splitter.splitText(content.replaceAll(SENTENCE_END, `$&${MARK}`))) {
      passages.push({ page, text: piece.replaceAll(MARK, "").trim() });
    }
  }
  return passages.filter((passage) => passage.text !== "");
}
