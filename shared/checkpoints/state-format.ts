// How a graph's values are stored. Plain data is its own JSON, and any other value is a marked object that names its
// kind. An object with `lc` and no mark was written by LangGraph's serializer, which 0.1.0 used.

export const KIND = "$taskfleet";

export interface Marked {
  [KIND]: string;
  /** What the value holds, as near to plain JSON as its kind allows. */
  value?: unknown;
  /** Of an object: its fields, whose names have no meaning to the format. */
  fields?: Record<string, unknown>;
  /** The fields whose keys are `Symbol.for` these names. */
  symbols?: Record<string, unknown>;
  /** Of a message, or of another of LangChain's objects. */
  class?: string;
  /** Of a message: the arguments of its constructor that are not among its fields. */
  given?: Record<string, unknown>;
  /** Of an error: the names of its class and of that class's ancestors, and its fields that are not enumerable. */
  classes?: string[];
  hidden?: string[];
  /** Of an array that has holes, or fields besides its items. */
  length?: number;
  /** A value that occurs more than once is `shared` where it first does, and is then `same` with the latest such label. */
  label?: number;
}

export function isMarked(json: object): json is Marked {
  return KIND in json;
}

/** About the most bytes that are shown of the repeats of shared values, which could otherwise grow exponentially. */
const MAX_REPEATED = 32 * 1024 * 1024;
const BYTES_OF_A_NODE = 32;

/** A stored value for a reader that knows only JSON. Messages, maps and sets are in LangChain's serialized form. */
export function showState(whole: unknown): unknown {
  const shared = new Map<number | undefined, unknown>();
  const around = new Set<number | undefined>();
  let repeats = 0;
  let repeated = 0;

  function show(json: unknown): unknown {
    if (repeats > 0) repeated += typeof json === "string" ? json.length : BYTES_OF_A_NODE;
    if (typeof json !== "object" || json === null) return json;
    if (Array.isArray(json)) return json.map(show);
    if (!isMarked(json)) return showFields(json);
    const { [KIND]: kind, value, fields, label } = json;
    if (kind === "shared") return showShared(label, value);
    if (kind === "same") return showAgain(label);
    if (kind === "Map" || kind === "Set") return { lc: 2, type: "constructor", id: [kind], args: [show(value)] };
    if (!fields) return show(value);
    if (kind !== "message") return showFields(fields);
    return { lc: 1, type: "constructor", id: ["langchain_core", "messages", json.class], kwargs: showFields(fields) };
  }

  function showFields(fields: object): object {
    return Object.fromEntries(Object.entries(fields).map(([name, member]) => [name, show(member)]));
  }

  function showShared(label: number | undefined, json: unknown): unknown {
    shared.set(label, json);
    around.add(label);
    const shown = show(json);
    around.delete(label);
    return shown;
  }

  function showAgain(label: number | undefined): unknown {
    if (around.has(label)) return "[Circular]";
    if (repeated > MAX_REPEATED) return "[Repeated]";
    repeats++;
    const shown = showShared(label, shared.get(label));
    repeats--;
    return shown;
  }

  return show(whole);
}
