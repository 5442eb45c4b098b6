import { isUtf8 } from "node:buffer";
import { extname } from "node:path";
import { getBOMEncoding, legacyHookDecode, normalizeEncoding } from "@exodus/bytes/encoding.js";

/** Its message says why, in words that follow "it could not be read:". */
export class UnreadableFile extends Error {
  override readonly name = "UnreadableFile";
}

export const documentFormats = ["text", "html", "pdf", "docx", "xlsx"] as const;
export type DocumentFormat = (typeof documentFormats)[number];
/** The images that every provider with vision takes. */
export type ImageFormat = "image/png" | "image/jpeg" | "image/gif" | "image/webp";

/** What a file's sender said about it, which may be wrong. */
export interface Label {
  name?: string | undefined;
  mediaType?: string | undefined;
}

const IMAGES: [RegExp, ImageFormat][] = [
  [/^\x89PNG\r\n/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^GIF8[79]a/, "image/gif"],
  [/^RIFF.{4}WEBP/s, "image/webp"],
];
const ZIP = Buffer.from("504b0304", "hex");
const OLD_OFFICE = Buffer.from("d0cf11e0", "hex");
/** Text has no control characters but tabs, the ends of lines and pages, and a terminal's escapes. */
// oxlint-disable-next-line no-control-regex
const CONTROL = /[\x00-\x08\x0e-\x1a\x1c-\x1f]/;
const NOT_TEXT_TYPE = /^(?:image\/(?!svg)|audio\/|video\/|application\/pdf)|officedocument/i;
const NOT_TEXT_NAME = /\.(?:png|jpe?g|gif|webp|heic|tiff?|pdf|docx|xlsx)$/i;

/** A file's format, by its bytes. Its label only tells HTML from other text, and text from a damaged file. */
export function formatOf(bytes: Buffer, { name = "", mediaType = "" }: Label): DocumentFormat | ImageFormat {
  if (bytes.length === 0) throw new UnreadableFile("it is empty");
  const start = bytes.toString("latin1", 0, 1024);
  const image = IMAGES.find(([signature]) => signature.test(start));
  // Some signatures are plain letters, with which a text may begin too.
  const isBinary = CONTROL.test(start);
  if (image && isBinary) return image[1];
  if (/^(?:\xef\xbb\xbf)?\s*%PDF-\d/.test(start) && (isBinary || /\d\s+obj\b/.test(start) || bytes.includes("endobj")))
    return "pdf";
  if (bytes.subarray(0, 4).equals(ZIP)) {
    // A zip file lists the names of its entries uncompressed.
    if (bytes.includes("word/document")) return "docx";
    if (bytes.includes("xl/workbook.xml")) return "xlsx";
    throw new UnreadableFile("it is a zip archive, and neither a whole .docx nor a whole .xlsx file");
  }
  if (bytes.subarray(0, 4).equals(OLD_OFFICE)) {
    throw new UnreadableFile("it is an old Office file, or has a password: save it as .docx or .xlsx, with none");
  }
  const isLabelledBinary = NOT_TEXT_NAME.test(name) || (name === "" && NOT_TEXT_TYPE.test(mediaType));
  const isText = getBOMEncoding(bytes) !== null || (!isBinary && isUtf8(bytes));
  if ((isLabelledBinary && !isText) || (start.includes("\0") && !getBOMEncoding(bytes) && !charsetIn(mediaType))) {
    throw new UnreadableFile(
      "it is damaged, or is none of PNG, JPEG, GIF, WebP, PDF, DOCX, XLSX and text (UTF-16 needs a byte-order mark)",
    );
  }
  const isHtml = /html/i.test(mediaType) || /^\.html?$/i.test(extname(name));
  const hasNoUsefulLabel = isLabelledBinary || (name === "" && mediaType === "");
  return isHtml || (hasNoUsefulLabel && /^(?:\xef\xbb\xbf)?\s*<(?:!doctype )?html/i.test(start)) ? "html" : "text";
}

/** The encoding that a media type, an HTML page or an XML file declares. */
export function charsetIn(declaration: string): string | undefined {
  return normalizeEncoding(/(?:charset|encoding)\s*=\s*["']?([\w-]+)/i.exec(declaration)?.[1] ?? "") ?? undefined;
}

/** Text by its byte-order mark, else as UTF-8 if it is that, else as the file declares, else in `encoding`. */
export function decodeText(bytes: Buffer, encoding?: string): string {
  let text = legacyHookDecode(bytes, encoding?.match(/^(?:utf-16|iso-2022)/) ? encoding : "utf-8");
  if (text.includes("\ufffd") && !bytes.includes("\ufffd") && !getBOMEncoding(bytes)) {
    const markup = /<(?:meta|\?xml)\b[^>]*(?:charset|encoding)[^>]*/i.exec(bytes.toString("latin1", 0, 1024));
    const declared = charsetIn(markup?.[0] ?? "") ?? encoding;
    if (declared === undefined || declared === "utf-8") {
      throw new UnreadableFile(
        'it is not UTF-8: save it as that, or name its encoding in its media type, as in "text/csv; charset=windows-1252"',
      );
    }
    text = legacyHookDecode(bytes, declared);
  }
  if (text.includes("\0")) throw new UnreadableFile("it is not text, or is UTF-16 with no byte-order mark");
  return text.replaceAll(/\r\n?/g, "\n");
}
