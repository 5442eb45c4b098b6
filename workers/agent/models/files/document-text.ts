import { createHash } from "node:crypto";
import { decodeText, readApart, UnreadableFile, type DocumentFormat } from "../../../../shared/documents/index.ts";
import { Recent } from "./recent.ts";

const CACHED_CHARACTERS = 32_000_000;
/** More than any model's window holds. */
const MAX_CHARACTERS = 4_000_000;

/** Every call of a conversation has its documents again. They are known by their content, so runs can share them. */
const texts = new Recent<Promise<string>>(CACHED_CHARACTERS);

/** A document as a model reads it. It rejects with `UnreadableFile`. */
export async function documentText(bytes: Buffer, format: DocumentFormat, encoding?: string): Promise<string> {
  if (format === "text") return decodeText(bytes, encoding);
  const key = `${format}/${encoding}/${createHash("sha256").update(bytes).digest("base64")}`;
  const known = texts.get(key);
  if (known) return known;
  const reading = readApart(bytes, format, encoding).then((text) => {
    if (text.length > MAX_CHARACTERS) throw new UnreadableFile(`it has more than ${MAX_CHARACTERS} characters`);
    return format === "pdf" ? withPageNumbers(text) : text;
  });
  texts.set(key, reading, 1_000);
  reading.then(
    (text) => texts.set(key, reading, text.length + 1_000),
    (error: unknown) => error instanceof UnreadableFile || texts.delete(key),
  );
  return reading;
}

function withPageNumbers(text: string): string {
  const pages = text.split("\f").map((page) => page.trim() || "[This page has no text. It may be a scan.]");
  return pages.map((page, place) => `[Page ${place + 1}]\n${page}`).join("\n\n");
}
