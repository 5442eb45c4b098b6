// A value that grows, such as a graph's messages or a prompt, is stored again and again with little changed. So its long
// lists, records and texts are cut into pieces at places that their content decides. Each piece is a large value of its
// own, known by its digest, and two versions share all the pieces in which they agree.
//
// What is stored is JSON in which a long list, record or text has become `{"<MARK>": [references], "rest": its end}`.
// Each reference is to a stretch of it, in order, which may have that form again. A file is a reference by itself.

import { LARGE_LENGTH, MARK } from "../references.ts";

export const REST = "rest";

const ESCAPED_MARK = `${MARK}!`;
const FILE_FIELDS = new Set(["bytes", "data", "url", "image_url", "blob", "base64"]);
const FILE_START = /^(?:data:[^,]*,)?[A-Za-z0-9+/]+$/;
/** Under another name than a file's, a shorter string is more likely to be a text that grows. */
const SURELY_FILE_LENGTH = 1024 * 1024;

/** Whether a value's stored text is simply its JSON. */
export function isPlainJson(text: string): boolean {
  return !text.includes(MARK);
}

/** So that nothing which a caller wrote can be taken for a reference. */
export function escapeMarks(json: string): string {
  return json.replaceAll(MARK, ESCAPED_MARK);
}

export function unescapeMarks(text: string): string {
  return text.replaceAll(ESCAPED_MARK, MARK);
}

/** Whether a string, found in the field of this name, is a file in base64. */
export function isFile(text: string, field: string): boolean {
  if (field === "text") return false;
  const shortest = FILE_FIELDS.has(field) ? LARGE_LENGTH : SURELY_FILE_LENGTH;
  return text.length >= shortest && FILE_START.test(text.slice(0, 1024));
}

/**
 * The same JSON with its marks written as escapes, for a packed column. The store would otherwise add its row's tree to the
 * keepers of each piece, and `unpack` would put pieces where they do not fit.
 */
export function hideReferences(json: string): string {
  return json.replaceAll(MARK, "\\ufdd0");
}

export function showReferences(json: string): string {
  return JSON.stringify(JSON.parse(json));
}
