import type { BaseMessage } from "@langchain/core/messages";
import { MemorySaver, type SerializerProtocol } from "@langchain/langgraph-checkpoint";
import { isMarked, KIND, type Marked } from "../../../../shared/checkpoints/index.ts";
import { errorOfClasses } from "../../history/stored-error.ts";
import { rememberMessage, toJson } from "./to-json.ts";
import { atomByName, blankMessages, libraryPrototypes } from "./value-kinds.ts";

interface Reading {
  /** By their labels. */
  shared: Map<number | undefined, unknown>;
  /** Gives the value of a part that LangGraph's serializer wrote. */
  earlier(json: object): unknown;
}

const { serde: langGraphs } = new MemorySaver();

/** The value that `toJson` was given. It is the caller's own, and the JSON is left as it is. */
export async function fromJson(json: unknown): Promise<unknown> {
  const parts: object[] = [];
  const value = valueOf(json, { shared: new Map(), earlier: (part) => parts.push(part) });
  if (parts.length === 0) return value;
  // LangGraph's serializer is asynchronous, so what it wrote is loaded between two readings.
  const loaded = await Promise.all(parts.map((part) => langGraphs.loadsTyped("json", JSON.stringify(part))));
  let place = 0;
  return valueOf(json, { shared: new Map(), earlier: (): unknown => loaded[place++] });
}

/** For a checkpointer in memory, so that a replay's state comes back as a task's does. */
export const stateSerializer: SerializerProtocol = {
  dumpsTyped: async (value) => ["json", Buffer.from(JSON.stringify(toJson(value, { lenient: true })))],
  loadsTyped: (_type, data) => fromJson(JSON.parse(Buffer.from(data).toString())),
};

/** An object takes its `label` before it is filled, since it may hold itself. */
function valueOf(json: unknown, reading: Reading, label?: number): unknown {
  if (typeof json !== "object" || json === null) return json;
  if (Array.isArray(json)) {
    const list = labelled<unknown[]>([], reading, label);
    for (const item of json) list.push(valueOf(item, reading));
    return list;
  }
  if (isMarked(json)) return valueOfMarked(json, reading, label);
  if ("lc" in json) return reading.earlier(json);
  const record = labelled<Record<string, unknown>>({ ...json }, reading, label);
  for (const name of Object.keys(record)) record[name] = valueOf(record[name], reading);
  return record;
}

function valueOfMarked(json: Marked, reading: Reading, label: number | undefined): unknown {
  const { [KIND]: kind, value } = json;
  const begin = <Value>(empty: Value): Value => labelled(empty, reading, label);
  switch (kind) {
    case "message":
      return messageOf(json, reading, label);
    case "undefined":
      return undefined;
    case "number":
      return Number(value);
    case "bigint":
      return BigInt(String(value));
    case "symbol":
      return Symbol.for(String(value));
    case "shared":
      return valueOf(value, reading, json.label);
    case "same":
      return reading.shared.get(json.label);
    case "object":
      return fill(begin({}), json, reading);
    case "dictionary":
      return fill(begin(inheriting(null)), json, reading);
    case "library":
      return fill(begin(inheriting(known(libraryPrototypes, json.class))), json, reading);
    case "array":
      return fill(begin(Object.assign([], { length: json.length })), json, reading);
    case "error": {
      const error = begin(errorOfClasses(json.classes ?? []));
      delete error.stack;
      return fill(error, json, reading);
    }
    case "Set": {
      const set = begin(new Set());
      for (const item of listOf(value)) set.add(valueOf(item, reading));
      return set;
    }
    case "Map": {
      const map = begin(new Map());
      for (const [key, member] of listOf(value).map(listOf)) map.set(valueOf(key, reading), valueOf(member, reading));
      return map;
    }
    default:
      return begin(known(atomByName, kind).fromJson(value));
  }
}

function messageOf(json: Marked, reading: Reading, label: number | undefined): BaseMessage {
  const blank = known(blankMessages, json.class);
  const message = labelled(Object.assign(inheriting(Reflect.getPrototypeOf(blank)), blank), reading, label);
  const fields: Record<string, unknown> = { ...json.fields };
  for (const name of Object.keys(fields)) put(message, name, (fields[name] = valueOf(fields[name], reading)));
  message.lc_kwargs = json.given ? fill(fields, { fields: json.given }, reading) : fields;
  rememberMessage(message, json);
  return message;
}

function fill<Value extends object>(
  target: Value,
  { fields = {}, symbols = {}, hidden }: Partial<Marked>,
  reading: Reading,
): Value {
  for (const name of Object.keys(fields)) put(target, name, valueOf(fields[name], reading), !hidden?.includes(name));
  for (const name of Object.keys(symbols)) put(target, Symbol.for(name), valueOf(symbols[name], reading));
  return target;
}

function put(target: object, key: string | symbol, value: unknown, enumerable = true): void {
  // An assignment is quicker, but to a new field it could run a setter, such as that of `__proto__`.
  if (enumerable && Object.hasOwn(target, key)) Reflect.set(target, key, value);
  else Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

function labelled<Value>(value: Value, { shared }: Reading, label: number | undefined): Value {
  if (label !== undefined) shared.set(label, value);
  return value;
}

function inheriting(prototype: object | null): object {
  // oxlint-disable-next-line typescript/no-unsafe-return -- the standard library gives it no type
  return Object.create(prototype);
}

function listOf(json: unknown): unknown[] {
  return Array.isArray(json) ? json : [];
}

function known<Value>(table: Map<string, Value>, name = ""): Value {
  const found = table.get(name);
  if (found) return found;
  throw new Error(`A checkpoint holds a value of the kind "${name}", which only a later release can read`);
}
