import { BaseMessage } from "@langchain/core/messages";
import { isMarked, KIND, type Marked } from "../../../../shared/checkpoints/index.ts";
import { classesOf, errorOfClasses } from "../../history/stored-error.ts";
import { checkSize, LIMITS } from "../../limits.ts";
import { sizeOf, type Size } from "../../size-of.ts";
import { atomByPrototype, blankMessages, classNameOf, libraryClassOf } from "./value-kinds.ts";

// A graph's values in the form that `shared/checkpoints/state-format.ts` describes. LangGraph's own serializer turns a
// date into a text, a BigInt into an apology and an instance into its fields, all without a word. It would also go
// through the whole conversation at every step, where here a message is converted once for as long as it stays the same.

/** All that goes through a value does so by recursion. */
const MAX_DEPTH = 500;
const UNDEFINED: Marked = { [KIND]: "undefined" };
/** An error may lose these of its class's members. */
const INESSENTIAL = new Set<PropertyKey>(["constructor", "name", "toString"]);

/** A part of a value that could not be brought back as it is. */
export class Unstorable extends Error {
  /** The way to it, as code would write it. */
  readonly path: string[] = [];
}

interface Walk {
  met: Set<object>;
  /** The objects that have occurred more than once. */
  shared: Set<object>;
  /** Of all those, once they are known. */
  labels?: Map<object, number>;
  /** A message's JSON serves wherever the message is. So it refers to nothing outside, and its labels are negative. */
  inMessage: boolean;
  /** Whether what cannot be stored is replaced by its description. */
  lenient: boolean;
}

const messageJson = new WeakMap<BaseMessage, Marked>();
const sizes = new WeakMap<object, Size>();

/** No part of the result ever changes. It throws `Unstorable`, unless it is lenient. */
export function toJson(value: unknown, { lenient = false } = {}): unknown {
  return walkWhole(value, { inMessage: false, lenient }, 0);
}

export function checkChannelSize(json: unknown): void {
  checkSize(LIMITS.channel, json, sizes);
}

/** Notes that a message is what this JSON stands for, until a node changes it. */
export function rememberMessage(message: BaseMessage, json: Marked): void {
  messageJson.set(message, json);
  if (!sizes.has(json)) sizes.set(json, sizeOf(json));
}

/** What is shared shows only at its second occurrence, so such a value is gone through twice. */
function walkWhole(value: unknown, mode: Pick<Walk, "inMessage" | "lenient">, depth: number): unknown {
  const shared = new Set<object>();
  const { inMessage, lenient } = mode;
  const json = jsonOf(value, { inMessage, lenient, met: new Set(), shared }, depth);
  if (shared.size === 0) return json;
  const labels = Array.from(shared, (each, place) => [each, inMessage ? -1 - place : 1 + place] as const);
  return jsonOf(value, { inMessage, lenient, met: new Set(), shared, labels: new Map(labels) }, depth);
}

function jsonOf(value: unknown, walk: Walk, depth: number): unknown {
  switch (typeof value) {
    case "string":
    case "boolean":
      return value;
    case "number":
      if (Object.is(value, -0)) return { [KIND]: "number", value: "-0" };
      return Number.isFinite(value) ? value : { [KIND]: "number", value: String(value) };
    case "undefined":
      return UNDEFINED;
    case "bigint":
      return { [KIND]: "bigint", value: String(value) };
    case "symbol": {
      const name = Symbol.keyFor(value);
      return name === undefined ? refuse("a symbol", walk) : { [KIND]: "symbol", value: name };
    }
    case "function":
      return refuse("a function", walk);
    case "object":
      return value === null ? null : jsonOfObject(value, walk, depth + 1);
  }
}

function jsonOfObject(value: object, walk: Walk, depth: number): unknown {
  if (depth > MAX_DEPTH) return refuse(`more than ${MAX_DEPTH} levels deep`, walk);
  const prototype = Reflect.getPrototypeOf(value);
  if (!walk.inMessage && prototype !== Object.prototype && isMessage(value)) return jsonOfMessage(value, walk, depth);
  const label = walk.labels?.get(value);
  if (walk.met.has(value)) {
    walk.shared.add(value);
    return { [KIND]: "same", label };
  }
  walk.met.add(value);
  const json = contentsOf(value, prototype, walk, depth);
  return label === undefined ? json : { [KIND]: "shared", label, value: json };
}

function contentsOf(value: object, prototype: object | null, walk: Walk, depth: number): unknown {
  const inner = (member: unknown, key: PropertyKey): unknown => {
    try {
      return jsonOf(member, walk, depth);
    } catch (error) {
      throw at(key, error);
    }
  };
  const marked = (kind: string, details?: Partial<Marked>, names = Object.keys(value)): Marked => {
    const fields = Object.fromEntries(names.map((name) => [name, inner(Reflect.get(value, name), name)]));
    const symbols = symbolsOf(value).map((key): [string, unknown] => [
      Symbol.keyFor(key) ?? refuse(`an object with the key ${String(key)}`, walk),
      inner(Reflect.get(value, key), key),
    ]);
    return { [KIND]: kind, ...details, fields, ...(symbols.length > 0 && { symbols: Object.fromEntries(symbols) }) };
  };

  if (prototype === null) return marked("dictionary");
  if (prototype === Object.prototype || isPlainOfOtherRealm(prototype)) {
    if (KIND in value || "lc" in value || symbolsOf(value).length > 0) return marked("object");
    const record: Record<string, unknown> = { ...value };
    for (const name of Object.keys(record)) record[name] = inner(record[name], name);
    return record;
  }
  // Of all prototypes only Array's own, in any realm, is an array itself.
  if (Array.isArray(value) && Array.isArray(prototype)) {
    return isList(value) ? Array.from(value, inner) : marked("array", { length: value.length });
  }
  const atom = atomByPrototype.get(prototype);
  if (atom) return { [KIND]: atom.name, value: atom.toJson(value) };
  if (value instanceof Set && prototype === Set.prototype) return { [KIND]: "Set", value: Array.from(value, inner) };
  if (value instanceof Map && prototype === Map.prototype) {
    const entries = Array.from(value, ([key, member]: [unknown, unknown], place) => [
      inner(key, place),
      inner(member, typeof key === "string" ? key : place),
    ]);
    return { [KIND]: "Map", value: entries };
  }
  if (isMessage(value)) return partsOfMessage(value, walk, inner);
  if (value instanceof Error) {
    const classes = classesOf(value);
    const revived = errorOfClasses(classes);
    if (hasAllMembers(revived, prototype)) {
      const enumerable = Object.keys(value);
      const hidden = Object.getOwnPropertyNames(value).filter(
        (name) => !enumerable.includes(name) && name !== "toString",
      );
      // A class may keep its name on its prototype.
      if (!Object.hasOwn(value, "name") && value.name !== revived.name) hidden.push("name");
      return marked("error", { classes, hidden }, [...hidden, ...enumerable]);
    }
  }
  const name = libraryClassOf(value, prototype);
  return name ? marked("library", { class: name }) : refuse(describeInstance(prototype), walk);
}

function isMessage(value: object): value is BaseMessage {
  // A message that was spread into a plain object passes `isInstance`, and has no `lc_id`.
  return "lc_id" in value && BaseMessage.isInstance(value);
}

function jsonOfMessage(message: BaseMessage, walk: Walk, depth: number): unknown {
  const known = messageJson.get(message);
  if (known && isUnchanged(message, known)) return known;
  // Providers put the same objects in several fields. Each field gets its own copy, and so stays plain data.
  const json = partsOfMessage(message, walk, (member, name) => {
    if (typeof member === "string") return member;
    try {
      return walkWhole(member, { inMessage: true, lenient: walk.lenient }, depth);
    } catch (error) {
      throw at(name, error);
    }
  });
  if (typeof json !== "string") rememberMessage(message, json);
  return json;
}

/** Unlike the message's `toJSON`, this has the fields that were set after it was made. */
function partsOfMessage(
  message: BaseMessage,
  walk: Walk,
  inner: (member: unknown, name: string) => unknown,
): Marked | string {
  const name = message.lc_id.at(-1) ?? "";
  const blank = blankMessages.get(name);
  if (!blank) return refuse(`an instance of ${name}`, walk);
  const convert = (holder: object, names: string[]) =>
    Object.fromEntries(names.map((each) => [each, inner(Reflect.get(holder, each), each)]));
  const fields = convert(message, fieldsToStore(message, blank));
  const given = Object.keys(message.lc_kwargs).filter((each) => !(each in message));
  return {
    [KIND]: "message",
    class: name,
    fields,
    ...(given.length > 0 && { given: convert(message.lc_kwargs, given) }),
  };
}

/** Leaves out what an empty message of its class has anyway. */
function fieldsToStore(message: BaseMessage, blank: BaseMessage): string[] {
  return Object.keys(message).filter((name) => {
    if (!(name in blank)) return true;
    if (name.startsWith("lc_")) return false;
    const field: unknown = Reflect.get(message, name);
    return (field !== undefined && name !== "type") || field !== Reflect.get(blank, name);
  });
}

function isUnchanged(message: BaseMessage, { class: name = "", fields = {} }: Marked): boolean {
  const blank = blankMessages.get(name);
  if (!blank) return false;
  const names = fieldsToStore(message, blank);
  return (
    names.length === Object.keys(fields).length &&
    names.every((each) => Object.hasOwn(fields, each) && isStill(Reflect.get(message, each), fields[each]))
  );
}

/** It is quick enough to be asked of every message at every step, and says no to all that is not plain data. */
function isStill(value: unknown, json: unknown): boolean {
  if (typeof json !== "object" || json === null) return Object.is(value, json);
  if (isMarked(json)) return value === undefined && json[KIND] === UNDEFINED[KIND];
  if (typeof value !== "object" || value === null) return false;
  if (Array.isArray(json)) {
    return (
      Array.isArray(value) && value.length === json.length && json.every((item, place) => isStill(value[place], item))
    );
  }
  if (Reflect.getPrototypeOf(value) !== Object.prototype) return false;
  const [names, stored] = [Object.keys(value), Object.keys(json)];
  return (
    names.length === stored.length &&
    names.every((name, place) => name === stored[place] && isStill(Reflect.get(value, name), Reflect.get(json, name)))
  );
}

/** Whether it has every item and nothing else, unlike what `String.match` returns. */
function isList(array: unknown[]): boolean {
  if (Object.values(array).length !== array.length) return false;
  for (let place = 0; place < array.length; place++) if (!(place in array)) return false;
  return true;
}

function symbolsOf(value: object): symbol[] {
  return Object.getOwnPropertySymbols(value).filter((key) => Object.prototype.propertyIsEnumerable.call(value, key));
}

/** As one that code in `node:vm` has made. */
function isPlainOfOtherRealm(prototype: object): boolean {
  return Reflect.getPrototypeOf(prototype) === null && classNameOf(prototype) === "Object";
}

/** Whether an error that is brought back would have the methods and getters of the original's classes. */
function hasAllMembers(revived: Error, prototype: object | null): boolean {
  if (prototype === null) return true;
  const names = Object.getOwnPropertyNames(prototype);
  return (
    names.every((name) => INESSENTIAL.has(name) || name in revived) &&
    hasAllMembers(revived, Reflect.getPrototypeOf(prototype))
  );
}

function describeInstance(prototype: object): string {
  const name = classNameOf(prototype);
  return name ? `an instance of ${name}` : "an object with a prototype of its own";
}

function refuse(what: string, { lenient }: Walk): string {
  if (lenient) return `[${what}]`;
  throw new Unstorable(what);
}

function at(key: PropertyKey, error: unknown): unknown {
  if (!(error instanceof Unstorable)) return error;
  if (typeof key !== "string") error.path.unshift(`[${String(key)}]`);
  else error.path.unshift(/^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`);
  return error;
}
