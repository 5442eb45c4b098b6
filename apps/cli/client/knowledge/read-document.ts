import { readFile, stat } from "node:fs/promises";
import { extname } from "node:path";
import { MAX_DOCUMENT_LENGTH, type NewDocument } from "../../../../sdk/client/knowledge.ts";
import { readText, type DocumentFormat } from "../../../../shared/documents/index.ts";

const MAX_FILE_BYTES = 50 * 1024 * 1024;
const MAX_TITLE_LENGTH = 200;

const formats: Record<string, DocumentFormat> = {
  ".md": "text",
  ".markdown": "text",
  ".txt": "text",
  ".csv": "text",
  ".html": "html",
  ".htm": "html",
  ".pdf": "pdf",
  ".docx": "docx",
  ".xlsx": "xlsx",
};

export function isDocument(path: string): boolean {
  return extname(path).toLowerCase() in formats;
}

/** A file's text. It is read here and not in the gateway, which a hostile PDF could stall. */
export async function readDocument(path: string): Promise<Omit<NewDocument, "source">> {
  const file = await stat(path);
  const format = formats[extname(path).toLowerCase()];
  if (!format || !file.isFile()) throw new Error(`it is not a ${Object.keys(formats).join(", ")} file`);
  if (file.size > MAX_FILE_BYTES) throw new Error(`it is larger than ${MAX_FILE_BYTES / 1024 / 1024} MiB`);
  const bytes = await readFile(path);
  const isText = format === "text" || format === "html";
  const { text, title: own } = await readText(bytes, format, isText ? legacyEncodingOf(bytes) : undefined);
  if (text.length > MAX_DOCUMENT_LENGTH) throw new Error(`it has more than ${MAX_DOCUMENT_LENGTH} characters`);
  const title = /\.(?:md|markdown)$/i.test(path) ? /^# +(.+)/m.exec(text.split("```")[0] ?? "")?.[1] : own;
  return { title: title?.replaceAll(/\s+/g, " ").trim().slice(0, MAX_TITLE_LENGTH) || undefined, text };
}

/**
 * Guesses the encoding of a file that is not UTF-8, as Windows often saves them. In a Chinese encoding both bytes of a
 * common character are above 127, while a Western accented letter is mostly one such byte on its own.
 */
function legacyEncodingOf(bytes: Buffer): string {
  const runs = bytes.toString("latin1").match(/[\x80-\xff]+/g) ?? [];
  return runs.filter(({ length }) => length > 1).length > runs.length / 2 ? "gb18030" : "windows-1252";
}
