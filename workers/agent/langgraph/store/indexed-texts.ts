// The paths of LangGraph's `index` and `fields`. It does not export its own reading of them.

const WHOLE = "$";
const TOKEN = /\[[^\]]*\]|\{[^}]*\}|[^.[{]+/g;
/** More than any embedding model reads, and what a search by keywords looks at. */
const MAX_TEXT_LENGTH = 32_768;

/** The texts by which a value is found: `$` is the whole, and the others are like `a.b`, `a[0]`, `a[*].b`, `*` or `{a,b}`. */
export function indexedTexts(value: unknown, paths: string[] = [WHOLE]): string[] {
  const found = paths.flatMap((path) => follow(value, path === WHOLE ? "" : path));
  const texts = found.filter((part) => part != null).map((part) => textOf(part).slice(0, MAX_TEXT_LENGTH));
  return [...new Set(texts)].filter((text) => /\S/.test(text)).map((text) => text.toWellFormed());
}

function follow(value: unknown, path: string): unknown[] {
  let found = [value];
  for (const [token] of path.matchAll(TOKEN)) found = found.flatMap((part) => step(part, token));
  return found;
}

function step(value: unknown, token: string): unknown[] {
  if (typeof value !== "object" || value === null) return [];
  if (token === "*") return Object.values(value);
  const inside = token.slice(1, -1);
  if (token.startsWith("{")) return inside.split(",").flatMap((path) => follow(value, path.trim()));
  if (!token.startsWith("[")) return Object.hasOwn(value, token) ? [Reflect.get(value, token)] : [];
  const list: unknown[] = Array.isArray(value) ? value : [];
  return inside === "*" ? list : /^-?\d+$/.test(inside) ? [list.at(Number(inside))] : [];
}

function textOf(part: unknown): string {
  if (typeof part === "string") return part;
  return (
    JSON.stringify(part, (_field, member: unknown) => (member instanceof Uint8Array ? undefined : member), 2) ?? ""
  );
}
