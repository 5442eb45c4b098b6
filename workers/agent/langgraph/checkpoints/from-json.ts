import { MemorySaver, type SerializerProtocol } from "@langchain/langgraph-checkpoint";
import { isMarked, KIND, type Marked } from "../../../../shared/checkpoints/index.ts";
import { errorOfClasses } from "../../history/stored-error.ts";
import { rememberMessage, toJson } from "./to-json.ts";
import { atomByName, emptyMessages, libraryPrototypes } from "./value-kinds.ts";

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
    case "message": {
      const message = fill(begin(known(emptyMessages, json.class)()), json, reading);
      const given = Object.keys(json.fields ?? {}).map((name) => [name, Reflect.get(message, name)] as const);
      message.lc_kwargs = fill(Object.fromEntries(given), { fields: json.given }, reading);
      rememberMessage(message, json);
      return message;
    }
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

function fill<Value extends object>(
  target: Value,
  { fields = {}, symbols = {}, hidden }: Partial<Marked>,
  reading: Reading,
): Value {
  const put = (key: string | symbol, json: unknown, enumerable = true): void => {
    const value = valueOf(json, reading);
    // An assignment is quicker, but to a new field it could run a setter, such as that of `__proto__`.
    if (enumerable && Object.hasOwn(target, key)) Reflect.set(target, key, value);
    else Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
  };
  for (const name of Object.keys(fields)) put(name, fields[name], !hidden?.includes(name));
  for (const name of Object.keys(symbols)) put(Symbol.for(name), symbols[name]);
  return target;
}

function labelled<Value>(value: Value, { shared }: Reading, label: number | undefined): Value {
  if (label !== undefined) shared.set(label, value);
  return value;
}

function inheriting(prototype: object | null): object {
  const empty = {};
  Reflect.setPrototypeOf(empty, prototype);
  return empty;
}

function listOf(json: unknown): unknown[] {
  return Array.isArray(json) ? json : [];
}

function known<Value>(table: Map<string, Value>, name = ""): Value {
  const found = table.get(name);
  if (found) return found;
  throw new Error(`A checkpoint holds a value of the kind "${name}", which only a later release can read`);
}
