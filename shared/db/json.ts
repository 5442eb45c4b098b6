import { v5 } from "uuid";
import { createHash, randomUUID } from "node:crypto";

// JSON.stringify escapes a surrogate only when it is alone. Escaped backslashes are matched so that they are skipped.
const UNSTORABLE_ESCAPE = /\\(?:\\|u0000|ud[89a-f][0-9a-f]{2})/g;
const SET_ASIDE_LENGTH = 256 * 1024;

/** JSON that Postgres accepts: NUL and lone surrogates, which a model or a tool may produce, become U+FFFD. */
export function toJson(value: unknown, replacer?: (key: string, member: unknown) => unknown): string {
  return JSON.stringify(value, replacer).replace(UNSTORABLE_ESCAPE, (escape) =>
    escape === "\\\\" ? escape : "\uFFFD",
  );
}

/** The same for a string that is sent by itself. */
export function storableText(text: string): string {
  return text.toWellFormed().replaceAll("\0", "\uFFFD");
}

/** A value as it will be after storage, so that a first run and a replay see the same thing. */
export function asStored(value: unknown): unknown {
  if (value === undefined) return undefined;
  // Writing a large file as JSON and reading it back would stop the process for most of a second, so it is set aside.
  const aside = new Map<unknown, string>();
  const json = toJson(value, (_key, member) => {
    if (typeof member !== "string" || member.length < SET_ASIDE_LENGTH) return member;
    const token = randomUUID();
    aside.set(token, storableText(member));
    return token;
  });
  return aside.size === 0 ? JSON.parse(json) : JSON.parse(json, (_key, member: unknown) => aside.get(member) ?? member);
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
