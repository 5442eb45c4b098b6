import { toJson } from "../../shared/db/index.ts";

/** A graph's value as JSON for its caller. A state may hold what plain JSON would empty or refuse. */
export function asShown(value: unknown): unknown {
  return value === undefined ? undefined : JSON.parse(toJson(value, (_key, member) => withJsonKind(member)));
}

function withJsonKind(value: unknown): unknown {
  if (typeof value === "bigint") return String(value);
  if (value instanceof Set) return [...value];
  if (!(value instanceof Map)) return value;
  return [...value.keys()].every((key) => typeof key === "string") ? Object.fromEntries(value) : [...value];
}
