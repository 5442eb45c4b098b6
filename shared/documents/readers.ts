import { createRequire } from "node:module";
import { dirname } from "node:path";
import { messageOf } from "../errors.ts";
import { decodeText, UnreadableFile, type DocumentFormat } from "./formats.ts";

export interface DocumentText {
  title?: string | undefined;
  /** A PDF's pages are parted by form feeds. */
  text: string;
}

const readers: Record<DocumentFormat, (bytes: Buffer, encoding?: string) => Promise<DocumentText>> = {
  text: async (bytes, encoding) => ({ text: decodeText(bytes, encoding) }),
  html: (bytes, encoding) => fromHtml(decodeText(bytes, encoding)),
  pdf: fromPdf,
  docx: async (bytes) => fromHtml(await (await import("./word.ts")).wordHtml(bytes)),
  xlsx: async (bytes) => ({ text: (await import("./workbook.ts")).workbookText(bytes) }),
};

/** A document's text. A hostile file can take any time and memory, so a server uses `readApart`. */
export async function readText(bytes: Buffer, format: DocumentFormat, encoding?: string): Promise<DocumentText> {
  const read = await readers[format](bytes, encoding).catch((error: unknown) => {
    if (error instanceof UnreadableFile) throw error;
    const isLocked = error instanceof Error && error.name === "PasswordException";
    const reason = isLocked ? "it has a password" : `it is damaged (${messageOf(error).slice(0, 200)})`;
    throw new UnreadableFile(reason, { cause: error });
  });
  if (/[\p{L}\p{N}]/u.test(read.text)) return read;
  throw new UnreadableFile(`it has no text${format === "pdf" ? " (a scan needs OCR)" : ""}`);
}

async function fromHtml(html: string): Promise<DocumentText> {
  const { convert } = await import("html-to-text");
  const headings = [1, 2, 3, 4, 5, 6].map((level) => ({ selector: `h${level}`, options: { uppercase: false } }));
  const struck = { prefix: "[struck out: ", suffix: "]" };
  const selectors = [
    ...headings,
    ...["title", "nav", "img", "svg", "template"].map((selector) => ({ selector, format: "skip" })),
    { selector: "a", options: { ignoreHref: true } },
    { selector: "sup", format: "inlineSurround", options: { prefix: "^", suffix: "" } },
    ...["s", "strike", "del"].map((selector) => ({ selector, format: "inlineSurround", options: struck })),
    { selector: "table", format: "dataTable", options: { uppercaseHeaderCells: false, maxColumnWidth: 1000 } },
  ];
  const text = convert(html, { wordwrap: false, selectors, limits: { maxInputLength: html.length } });
  return { title: convert(/<title[^>]*>([^<]*)/i.exec(html)?.[1] ?? ""), text };
}

async function fromPdf(bytes: Buffer): Promise<DocumentText> {
  const { extractText, getDocumentProxy } = await import("unpdf");
  // Without the character maps that unpdf leaves out, Chinese, Japanese and Korean text in a standard font is skipped.
  const cMapUrl = `${dirname(createRequire(import.meta.url).resolve("pdfjs-dist/package.json"))}/cmaps/`;
  const options = { verbosity: 0, cMapUrl, cMapPacked: true };
  const { text } = await extractText(await getDocumentProxy(new Uint8Array(bytes), options));
  return { text: text.map((page) => page.replaceAll("\f", "\n").replaceAll("\0", "")).join("\f") };
}
