import { LRUCache } from "lru-cache";
import { decodeText, readApart, UnreadableFile, type DocumentFormat } from "../../../../shared/documents/index.ts";
import { digestOf } from "../../../../shared/large-values/index.ts";

const CACHED_CHARACTERS = 32_000_000;
/** More than any model's window holds. */
const MAX_CHARACTERS = 4_000_000;

/** Every call of a conversation has its documents again. They are known by their content, so runs can share them. */
const texts = new LRUCache<string, Promise<string>>({ maxSize: CACHED_CHARACTERS });

/** A document as a model reads it. It rejects with `UnreadableFile`. */
export async function documentText(base64: string, format: DocumentFormat, encoding?: string): Promise<string> {
  if (format === "text") return decodeText(Buffer.from(base64, "base64"), encoding);
  const key = `${format}/${encoding}/${digestOf(base64)}`;
  const known = texts.get(key);
  if (known) return known;
  const reading = readApart(Buffer.from(base64, "base64"), format, encoding).then((text) => {
    if (text.length > MAX_CHARACTERS) throw new UnreadableFile(`it has more than ${MAX_CHARACTERS} characters`);
    return format === "pdf" ? withPageNumbers(text) : text;
  });
  texts.set(key, reading, { size: 1_000 });
  reading.then(
    // The cache keeps the old size of a value that is set again, so this is a new promise.
    (text) => texts.set(key, Promise.resolve(text), { size: text.length + 1_000 }),
    (error: unknown) => error instanceof UnreadableFile || texts.delete(key),
  );
  return reading;
}

function withPageNumbers(text: string): string {
  const pages = text.split("\f").map((page) => page.trim() || "[This page has no text. It may be a scan.]");
  return pages.map((page, place) => `[Page ${place + 1}]\n${page}`).join("\n\n");
}
