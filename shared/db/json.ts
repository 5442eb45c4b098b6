import { v5 } from "uuid";
import { createHash } from "node:crypto";

// JSON.stringify escapes a surrogate only when it is alone. Escaped backslashes are matched so that they are skipped.
const UNSTORABLE_ESCAPE = /\\(?:\\|u0000|ud[89a-f][0-9a-f]{2})/g;

/** JSON that Postgres accepts: NUL and lone surrogates, which a model or a tool may produce, become U+FFFD. */
export function toJson(value: unknown): string {
  return JSON.stringify(value).replace(UNSTORABLE_ESCAPE, (escape) => (escape === "\\\\" ? escape : "\uFFFD"));
}

/** The same for a string that is sent by itself. */
export function storableText(text: string): string {
  return text.toWellFormed().replaceAll("\0", "\uFFFD");
}

/** A value as it will be after storage, so that a first run and a replay see the same thing. */
export function asStored(value: unknown): unknown {
  return value === undefined ? undefined : JSON.parse(toJson(value));
}

/** A short digest of a JSON value, whatever the order of its keys. Stored keys rest on it, so it can never change. */
export function fingerprint(value: unknown): string {
  const canonical = JSON.stringify([value], (_key, member: unknown) =>
    member !== null && typeof member === "object" && !Array.isArray(member)
      ? Object.fromEntries(Object.entries(member).toSorted(([a], [b]) => (a < b ? -1 : 1)))
      : member,
  );
  return createHash("sha256").update(canonical).digest("base64url").slice(0, 27);
}

/** An id that is the same whenever it is made from the same two parts. Stored keys rest on it, so it can never change. */
export function derivedId(from: string, name: string): string {
  return v5(Buffer.from(name), from);
}
