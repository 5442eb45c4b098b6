import { useState } from "react";
import { InexactNumberError, parseExactJson } from "../../../sdk/client/exact-json.ts";

const MOST_SHOWN = 20_000;

export const pretty = (value: unknown): string => JSON.stringify(value, null, 2) ?? "";

/** A value as it is: a text plainly, and anything else as JSON. Nothing is drawn for `undefined`. */
export function Verbatim({ label, value }: { label: string; value: unknown }) {
  const [whole, setWhole] = useState(false);
  if (value === undefined) return null;
  const text = typeof value === "string" ? value : pretty(value);
  const cut = !whole && text.length > MOST_SHOWN;
  return (
    <figure className="verbatim">
      <figcaption>{label}</figcaption>
      <pre tabIndex={0}>{cut ? `${text.slice(0, MOST_SHOWN)}…` : text}</pre>
      {cut && <button onClick={() => setWhole(true)}>Show all {text.length.toLocaleString()} characters</button>}
    </figure>
  );
}

/** Reads what a person typed. `what` names the field in the error. */
export function parseJson(text: string, what: string): unknown {
  try {
    return parseExactJson(text.trim());
  } catch (cause) {
    if (cause instanceof InexactNumberError) throw new Error(`${what}: ${cause.message}`, { cause });
    throw new Error(`${what} must be JSON: ${cause instanceof Error ? cause.message : ""}`, { cause });
  }
}

export function parseObject(text: string, what: string): Record<string, unknown> {
  const value = parseJson(text, what);
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return { ...value };
  throw new Error(`${what} must be a JSON object, as in {"name": "value"}`);
}
