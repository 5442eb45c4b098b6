import { mapStrings } from "../../../shared/large-values/index.ts";

// `createAgent` names the tool for a `responseFormat` by a counter of its process, as in `extract-7`, and for a bare
// schema counts again at every call. A stored reply would then call a tool that the next run does not have, and a
// provider's cache would never be hit.

const NUMBERED = /^extract-\d+$/;

export interface Renaming {
  /** Gives a JSON value with each of those tools numbered by its place among them. */
  stable<Value>(this: void, value: Value): Value;
  /** The same the other way, to the names that this call knows. */
  current<Value>(this: void, value: Value): Value;
}

export function isNumbered(tool: string): boolean {
  return NUMBERED.test(tool);
}

export function renamingOf(offered: string[]): Renaming {
  const current = offered.filter(isNumbered);
  const stable = current.map((_, place) => `extract-${place + 1}`);
  const renaming =
    (from: string[], to: string[]) =>
    <Value>(value: Value): Value =>
      from.length === 0 ? value : mapStrings(value, (text) => to[from.indexOf(text)] ?? text);
  return { stable: renaming(current, stable), current: renaming(stable, current) };
}

/** For comparing two executions, whose earlier calls and error messages have such names too. */
export function withoutToolNumbers<Value>(value: Value): Value {
  return mapStrings(value, (text) => text.replaceAll(/\bextract-\d+\b/g, "extract"));
}
