import {
  InvalidNamespaceError,
  validateNamespace,
  type MatchCondition,
  type Operation,
} from "@langchain/langgraph-checkpoint";
import { z } from "zod";
import {
  addressOf,
  conditionsOf,
  encodeValue,
  labelsOf,
  namespaceOf,
  type Address,
  type Condition,
} from "../../../../shared/store-items/index.ts";
import { checkBytes, checkSize, LIMITS } from "../../limits.ts";

// LangGraph's operations, checked and in the terms of the table. They are JSON, so a key or a span can be made of one.

export interface Get extends Address {
  type: "get";
}

export interface Search extends Range {
  type: "search";
  prefix: string;
  conditions: Condition[];
  query?: string;
}

export interface ListNamespaces extends Range {
  type: "listNamespaces";
  /** Each path is spelled as a stored namespace is. */
  matches: { matchType: MatchCondition["matchType"]; path: string }[];
  maxDepth: number | null;
}

export interface Write extends Address {
  type: "put" | "delete";
  value: string | null;
  paths: string[] | null;
}

export type Read = Get | Search | ListNamespaces;

interface Range {
  limit: number | null;
  offset: number;
}

const Paths = z.array(z.string());
const DEFAULT_LIMIT = 10;

export function parseOperation(operation: Operation): Read | Write {
  if ("namespacePrefix" in operation) {
    const { namespacePrefix, filter, query, limit, offset } = operation;
    if (query != null && typeof query !== "string") throw new TypeError("The query of a search must be a string");
    const selection = { prefix: namespaceOf(checked(namespacePrefix)), conditions: conditionsOf(filter ?? {}) };
    return { type: "search", ...selection, ...(query && { query }), ...rangeOf(limit ?? DEFAULT_LIMIT, offset) };
  }
  if (!("namespace" in operation)) {
    const { matchConditions, maxDepth, limit, offset } = operation;
    const matches = (matchConditions ?? []).map(({ matchType, path }) => ({
      matchType,
      path: namespaceOf(checked(path)),
    }));
    return { type: "listNamespaces", matches, maxDepth: countOf("maxDepth", maxDepth), ...rangeOf(limit, offset) };
  }

  const address = addressOf(checked(operation.namespace), keyOf(operation.key));
  if (!("value" in operation)) return { type: "get", ...address };
  const { namespace, value, index } = operation;
  if (value === null) return { type: "delete", ...address, value, paths: null };
  validateNamespace(namespace);
  checkBytes(LIMITS.storeAddress, Buffer.byteLength(address.namespace + address.key));
  if (typeof value !== "object") throw new TypeError(`A value in the store must be an object, and is ${typeof value}`);
  checkSize(LIMITS.storeValue, value);
  return { type: "put", ...address, value: encodeValue(value), paths: pathsOf(index) };
}

export function isWrite(operation: Read | Write): operation is Write {
  return operation.type === "put" || operation.type === "delete";
}

function checked(labels: string[]): string[] {
  if (!Array.isArray(labels)) throw new InvalidNamespaceError("A namespace must be a list of strings");
  validateNamespace(labels, { allowEmpty: true, allowReservedRoot: true });
  return labels;
}

/** A row's id is often a number. */
function keyOf(key: unknown): string {
  if (typeof key === "string" || typeof key === "number") return String(key);
  throw new TypeError(`A key in the store must be a string, and is ${key === null ? "null" : typeof key}`);
}

function pathsOf(index: unknown): string[] | null {
  const paths = index == null ? null : index === false ? [] : Paths.safeParse(index).data;
  if (paths === undefined) throw new TypeError("The index of a put must be false, or a list of paths");
  return paths;
}

function rangeOf(limit: unknown, offset: unknown): Range {
  return { limit: countOf("limit", limit), offset: countOf("offset", offset ?? 0) ?? Number.MAX_SAFE_INTEGER };
}

/** Null is no bound. A model may give a number as a string. */
function countOf(name: string, given: unknown): number | null {
  const count = Math.floor(Number(given ?? Infinity));
  if (count >= 0) return Number.isSafeInteger(count) ? count : null;
  throw new TypeError(`The store's ${name} must be a number, 0 or more, and is ${JSON.stringify(given)}`);
}

/** The part of a listing's paths that an index can find. */
export function fixedPrefix({ matches }: ListNamespaces): string {
  const labels = labelsOf(matches.find(({ matchType }) => matchType === "prefix")?.path ?? "");
  return namespaceOf(labels.includes("*") ? labels.slice(0, labels.indexOf("*")) : labels);
}

/** A listing's answer, from the namespaces under its `fixedPrefix`. */
export function listed({ matches, maxDepth, limit, offset }: ListNamespaces, namespaces: string[]): string[] {
  const patterns = matches.map(({ matchType, path }) => ({ matchType, path: labelsOf(path) }));
  const fits = (labels: string[]): boolean =>
    patterns.every(({ matchType, path }) => {
      const start = matchType === "suffix" ? labels.length - path.length : 0;
      return path.length <= labels.length && path.every((label, at) => label === "*" || label === labels[start + at]);
    });
  const cut = namespaces
    .map(labelsOf)
    .filter(fits)
    .map((labels) => labels.slice(0, maxDepth ?? undefined).join(":"));
  return [...new Set(cut)]
    .toSorted(new Intl.Collator().compare)
    .slice(offset, limit === null ? undefined : offset + limit)
    .map((name) => namespaceOf(name.split(":")));
}
