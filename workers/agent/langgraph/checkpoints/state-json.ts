import { BaseMessage } from "@langchain/core/messages";
import { DeltaSnapshot, type SerializerProtocol } from "@langchain/langgraph-checkpoint";
import { checkSize, LIMITS } from "../../limits.ts";
import { hasToJson, sizeOf, type Size } from "../../size-of.ts";

// A graph's values as the JSON that LangGraph's serializer makes of them, and back. That serializer would go through the
// whole conversation, files and all, at every step. So plain data is copied here, a message is converted once for as long
// as it stays the same, and only the rest is left to it.

/** Deeper than this, a value probably holds itself. */
const MAX_DEPTH = 40;
const UNDEFINED = { lc: 2, type: "undefined" };
const SNAPSHOT = { lc: 2, type: "delta_snapshot" };

class NotPlain extends Error {}

/** A message's JSON, and a copy of the message that shows whether a node has changed it since. */
const written = new WeakMap<BaseMessage, { json: object; copy: BaseMessage }>();
/** By its JSON, the message of which each run is given a copy. */
const revived = new WeakMap<object, BaseMessage>();
const sizes = new WeakMap<object, Size>();

/** No part of the result ever changes. It throws if the value is over its limit. */
export async function toStateJson(serde: SerializerProtocol, value: unknown): Promise<unknown> {
  const json = ifPlain(() => jsonOf(value, 0));
  checkSize(LIMITS.channel, json ?? value, sizes);
  if (json !== undefined) return json;
  const [, bytes] = await serde.dumpsTyped(value);
  return JSON.parse(new TextDecoder().decode(bytes));
}

function jsonOf(value: unknown, depth: number): unknown {
  if (value === undefined) return UNDEFINED;
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  if (typeof value === "number") return Number.isFinite(value) ? value : null;
  if (typeof value !== "object" || depth > MAX_DEPTH) throw new NotPlain();
  const inner = (member: unknown): unknown => jsonOf(member, depth + 1);
  if (Array.isArray(value)) return Array.from(value, inner);
  // LangChain's `createAgent` sends the whole state with each tool call.
  if (isSend(value)) return { node: value.node, args: inner(value.args) };
  if (value instanceof DeltaSnapshot) return { ...SNAPSHOT, value: inner(value.value) };
  if (!hasToJson(value) || Buffer.isBuffer(value)) return mapFields(requirePlain(value), inner);
  if (!BaseMessage.isInstance(value)) return inner(value.toJSON());

  const known = written.get(value);
  if (known && isUnchanged(value, known.copy)) return known.json;
  const json = mapFields(value.toJSON(), inner);
  const copy = ifPlain(() => copyOfMessage(value));
  if (copy) written.set(value, { json, copy });
  sizes.set(json, sizeOf(json));
  return json;
}

function isSend(value: object): value is { node: string; args: unknown } {
  return "lg_name" in value && value.lg_name === "Send" && Reflect.get(value, "timeout") === undefined;
}

/** The result is the caller's own, and the JSON is left as it is. */
export async function fromStateJson(serde: SerializerProtocol, whole: unknown): Promise<unknown> {
  const loads: Promise<unknown>[] = [];

  function put(holder: object, key: string | number, json: unknown): void {
    if (typeof json !== "object" || json === null) return;
    const set = (value: unknown) => Reflect.set(holder, key, value);
    const message = revived.get(json);
    if (message) set(handOut(message, json));
    else if (isSnapshot(json))
      loads.push(fromStateJson(serde, json.value).then((value) => set(new DeltaSnapshot(value))));
    else if ("lc" in json) loads.push(load(serde, json).then(set));
    else if (Array.isArray(json)) {
      const list = Array.from<unknown>(json);
      for (const [place, item] of list.entries()) put(list, place, item);
      set(list);
    } else {
      const record = { ...json };
      for (const [name, member] of Object.entries(json)) put(record, name, member);
      set(record);
    }
  }

  const box = [whole];
  put(box, 0, whole);
  await Promise.all(loads);
  return box[0];
}

function isSnapshot(json: object): json is { value: unknown } {
  return "lc" in json && json.lc === SNAPSHOT.lc && Reflect.get(json, "type") === SNAPSHOT.type && "value" in json;
}

async function load(serde: SerializerProtocol, json: object): Promise<unknown> {
  const value: unknown = await serde.loadsTyped("json", JSON.stringify(json));
  const message = BaseMessage.isInstance(value) && ifPlain(() => copyOfMessage(value));
  if (!message) return value;
  revived.set(json, message);
  sizes.set(json, sizeOf(json));
  return handOut(message, json);
}

function handOut(message: BaseMessage, json: object): BaseMessage {
  const own = copyOfMessage(message);
  written.set(own, { json, copy: message });
  return own;
}

function copyOfMessage(message: BaseMessage): BaseMessage {
  const blank: object = Object.create(Reflect.getPrototypeOf(message)); // oxlint-disable-line typescript/no-unsafe-assignment
  const copy = Object.assign(blank, message);
  for (const name of Object.keys(copy)) {
    if (name !== "lc_kwargs") Reflect.set(copy, name, copyOf(Reflect.get(copy, name), 0));
  }
  // These are the constructor's arguments, most of which are the message's fields once more.
  const given: Record<string, unknown> = { ...message.lc_kwargs };
  for (const name of Object.keys(given)) {
    given[name] = Object.hasOwn(copy, name) ? Reflect.get(copy, name) : copyOf(given[name], 0);
  }
  copy.lc_kwargs = given;
  return copy;
}

/** LangChain serializes the fields that `lc_kwargs` names, and takes a value from there only if the message has none. */
function isUnchanged(message: BaseMessage, copy: BaseMessage): boolean {
  const names = Object.keys(message.lc_kwargs);
  const fieldOf = (of: BaseMessage, name: string): unknown => Reflect.get(name in of ? of : of.lc_kwargs, name);
  return (
    names.length === Object.keys(copy.lc_kwargs).length &&
    names.every((name) => name in copy.lc_kwargs && isSame(fieldOf(message, name), fieldOf(copy, name)))
  );
}

function copyOf(value: unknown, depth: number): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (depth > MAX_DEPTH) throw new NotPlain();
  const inner = (member: unknown): unknown => copyOf(member, depth + 1);
  return Array.isArray(value) ? value.map(inner) : mapFields(requirePlain(value), inner);
}

/** Unlike `isDeepStrictEqual`, it minds the order of fields, and is quick enough to be asked of every message at every step. */
function isSame(value: unknown, copy: unknown): boolean {
  if (typeof value !== "object" || typeof copy !== "object" || !value || !copy) return Object.is(value, copy);
  if (Reflect.getPrototypeOf(value) !== Reflect.getPrototypeOf(copy)) return false;
  if (Array.isArray(value) && Array.isArray(copy)) {
    return value.length === copy.length && copy.every((item, place) => isSame(value[place], item));
  }
  const [names, copied] = [Object.keys(value), Object.keys(copy)];
  return (
    names.length === copied.length &&
    names.every((name, place) => name === copied[place] && isSame(Reflect.get(value, name), Reflect.get(copy, name)))
  );
}

function mapFields(record: object, map: (member: unknown) => unknown): object {
  const mapped: Record<string, unknown> = { ...record };
  for (const name of Object.keys(mapped)) mapped[name] = map(mapped[name]);
  return mapped;
}

function requirePlain(value: object): object {
  if (Reflect.getPrototypeOf(value) !== Object.prototype || "lg_name" in value) throw new NotPlain();
  return value;
}

function ifPlain<Result>(convert: () => Result): Result | undefined {
  try {
    return convert();
  } catch (error) {
    if (error instanceof NotPlain) return undefined;
    throw error;
  }
}
