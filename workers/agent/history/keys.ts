import { GRAPH_TASK_SEPARATOR, NAMESPACE_SEPARATOR } from "../../../shared/checkpoints/index.ts";
import { fingerprint } from "../../../shared/db/index.ts";

// A call's key is its path: the graph nodes and the steps around it, and then its own name, such as
// `plan|call/book/outbound`. Stored rows and the ledger rest on this form, so it can never change.

/** A key is indexed, and Postgres bounds the size of an index entry. */
const MAX_LENGTH = 300;
const KEPT_LENGTH = 200;
const GRAPH_TASK = new RegExp(`${GRAPH_TASK_SEPARATOR}([\\da-f-]{36})[${NAMESPACE_SEPARATOR}]`, "g");

export function keyOf(path: string): string {
  return path.length > MAX_LENGTH ? `${path.slice(0, KEPT_LENGTH)}…${fingerprint(path)}` : path;
}

const isShortened = (key: string): boolean => key[KEPT_LENGTH] === "…";

/** The paths of all that is around a call, as far as its key still shows them. */
export function enclosingPaths(key: string): string[] {
  const paths = Array.from(key.matchAll(/\|/g), ({ index }) => key.slice(0, index));
  return isShortened(key) ? [...paths, key.slice(0, KEPT_LENGTH)] : paths;
}

/** What `enclosingPaths` has for the calls inside the step with this path. */
export function innerPaths(path: string): string[] {
  return path.length >= KEPT_LENGTH ? [path, path.slice(0, KEPT_LENGTH)] : [path];
}

/** The id of the graph task that made a call. A key that was shortened before that id stands for itself. */
export function graphTaskOf(key: string): string {
  const last = [...key.matchAll(GRAPH_TASK)].at(-1);
  return isShortened(key) && !key.includes("/", last?.index) ? key : (last?.[1] ?? "");
}

/** The id of the graph task whose node has this namespace. */
export function graphTaskAt(namespace: string): string {
  return graphTaskOf(`${namespace}|`);
}
