import { utc } from "../db/index.ts";

// A name or a value comes back exactly as it was put. Each is kept in JSON's spelling, which has escapes for the NUL and
// the lone surrogates that Postgres refuses.

/** Where an item is, as its row has that. */
export interface Address {
  namespace: string;
  key: string;
}

/** An item as its row has it. This is JSON, and so is also what a task's history keeps of a read. */
export interface StoredItem extends Address {
  id: string;
  value: string;
  createdAt: string;
  updatedAt: string;
}

/** U+FDD1 is one of the characters that Unicode keeps for a program's own use. */
const BYTES = "\uFDD1bytes";
const DATE = "\uFDD1date";

const escaped = (name: string): string => JSON.stringify(name).slice(1, -1);
const unescaped = (name: string): string => String(JSON.parse(`"${name}"`));

/** LangGraph allows no colon in a label. */
export function namespaceOf(labels: string[]): string {
  return labels.map((label) => `${escaped(label)}:`).join("");
}

export function labelsOf(namespace: string): string[] {
  return namespace.split(":").slice(0, -1).map(unescaped);
}

export function addressOf(labels: string[], key: string): Address {
  return { namespace: namespaceOf(labels), key: escaped(key) };
}

/** As JSON, but dates and bytes stay what they are. It throws for what JSON would silently make an empty object. */
export function encodeValue(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, field, member: unknown) {
    const given = this[field];
    if (given instanceof Date) return { [DATE]: given.getTime() };
    if (given instanceof Uint8Array) return { [BYTES]: Buffer.from(given).toString("base64") };
    if (member instanceof Map || member instanceof Set || member instanceof Promise || typeof member === "bigint") {
      const where = field === "" ? "this is" : `"${field}" is`;
      throw new TypeError(`The store holds JSON, dates and bytes, and ${where} a ${member.constructor.name}`);
    }
    return member;
  });
}

export function decodeValue(
  text: string,
  bytes = (base64: string): unknown => toBytes(base64),
): Record<string, unknown> {
  const revive = (_field: string, member: unknown): unknown => {
    if (typeof member !== "object" || member === null) return member;
    if (DATE in member) return new Date(Number(member[DATE] ?? NaN));
    return BYTES in member ? bytes(String(member[BYTES])) : member;
  };
  // oxlint-disable-next-line typescript/no-unsafe-return -- only objects are put
  return JSON.parse(text, text.includes("\uFDD1") ? revive : undefined);
}

function toBytes(base64: string): Uint8Array {
  return new Uint8Array(Buffer.from(base64, "base64"));
}

export function decodeItem({ namespace, key, value, createdAt, updatedAt }: StoredItem, bytes?: typeof String) {
  return {
    value: decodeValue(value, bytes),
    key: unescaped(key),
    namespace: labelsOf(namespace),
    createdAt: utc(createdAt),
    updatedAt: utc(updatedAt),
  };
}
