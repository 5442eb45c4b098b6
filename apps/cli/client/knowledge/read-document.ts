import { readFile, stat } from "node:fs/promises";
import { extname } from "node:path";
import { legacyHookDecode, normalizeEncoding } from "@exodus/bytes/encoding.js";
import { MAX_DOCUMENT_LENGTH, type NewDocument } from "../../../../sdk/client/knowledge.ts";

type Content = Omit<NewDocument, "source">;

const MAX_FILE_BYTES = 50 * 1024 * 1024;
const MAX_TITLE_LENGTH = 200;

const readers: Record<string, (bytes: Buffer) => Content | Promise<Content>> = {
  ".md": fromMarkdown,
  ".markdown": fromMarkdown,
  ".txt": (bytes) => ({ text: decode(bytes) }),
  ".html": fromHtml,
  ".htm": fromHtml,
  ".pdf": fromPdf,
};

export function isDocument(path: string): boolean {
  return extname(path).toLowerCase() in readers;
}

/** A file's text. It is read here and not in the gateway, which a hostile PDF could stall. */
export async function readDocument(path: string): Promise<Content> {
  const file = await stat(path);
  const reader = readers[extname(path).toLowerCase()];
  if (!reader || !file.isFile()) throw new Error(`it is not a ${Object.keys(readers).join(", ")} file`);
  if (file.size > MAX_FILE_BYTES) throw new Error(`it is larger than ${MAX_FILE_BYTES / 1024 / 1024} MiB`);
  const { title, text } = await reader(await readFile(path));
  if (!/[\p{L}\p{N}]/u.test(text)) throw new Error(`it has no text${reader === fromPdf ? " (a scan needs OCR)" : ""}`);
  if (text.length > MAX_DOCUMENT_LENGTH) throw new Error(`it has more than ${MAX_DOCUMENT_LENGTH} characters`);
  return { title: title?.replaceAll(/\s+/g, " ").trim().slice(0, MAX_TITLE_LENGTH) || undefined, text };
}

/** By its BOM, else as UTF-8, else as it declares, else as Windows saves Chinese or Western text. */
function decode(bytes: Buffer, declared?: string): string {
  let text = legacyHookDecode(bytes, "utf-8");
  if (text.includes("\ufffd") && !bytes.includes("\ufffd")) {
    text = legacyHookDecode(bytes, normalizeEncoding(declared ?? "") ?? legacyEncodingOf(bytes));
  }
  if (text.includes("\0")) throw new Error("it is not text, or is UTF-16 with no byte-order mark");
  return text.replaceAll(/\r\n?/g, "\n");
}

/** Both bytes of a common Chinese character are high, where an accented letter mostly stands alone. */
function legacyEncodingOf(bytes: Buffer): string {
  const runs = bytes.toString("latin1").match(/[\x80-\xff]+/g) ?? [];
  return runs.filter(({ length }) => length > 1).length > runs.length / 2 ? "gb18030" : "windows-1252";
}

function fromMarkdown(bytes: Buffer): Content {
  const text = decode(bytes);
  return { title: /^# +(.+)/m.exec(text.split("```")[0] ?? "")?.[1], text };
}

async function fromHtml(bytes: Buffer): Promise<Content> {
  const { convert } = await import("html-to-text");
  const html = decode(bytes, /(?:charset|encoding)\s*=\s*["']?([\w-]+)/i.exec(bytes.toString("latin1", 0, 1024))?.[1]);
  const headings = [1, 2, 3, 4, 5, 6].map((level) => ({ selector: `h${level}`, options: { uppercase: false } }));
  const selectors = [
    ...headings,
    ...["title", "nav", "img", "svg", "template"].map((selector) => ({ selector, format: "skip" })),
    { selector: "a", options: { ignoreHref: true } },
    { selector: "table", format: "dataTable", options: { uppercaseHeaderCells: false, maxColumnWidth: 1000 } },
  ];
  const text = convert(html, { wordwrap: false, selectors, limits: { maxInputLength: MAX_FILE_BYTES } });
  return { title: convert(/<title[^>]*>([^<]*)/i.exec(html)?.[1] ?? ""), text };
}

async function fromPdf(bytes: Buffer): Promise<Content> {
  const { extractText, getDocumentProxy } = await import("unpdf");
  const { text } = await extractText(await getDocumentProxy(new Uint8Array(bytes), { verbosity: 0 }));
  return { text: text.map((page) => page.replaceAll("\f", "\n")).join("\f") };
}
