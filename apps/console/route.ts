import { useSyncExternalStore } from "react";

// Pages live in the fragment, as in `#/tasks?state=failed`, so they take no path from the gateway's own routes.

export type Query = Record<string, string | undefined>;

export interface Route {
  /** Empty at the root. */
  section: string;
  id: string | undefined;
  query: Query;
}

export function useRoute(): Route {
  const hash = useSyncExternalStore(onHashChange, () => location.hash);
  const [path = "", search] = hash.replace(/^#\/?/, "").split("?");
  const [section = "", id] = path.split("/");
  return { section, id, query: Object.fromEntries(new URLSearchParams(search)) };
}

export function href(path: string, query: Query = {}): string {
  const search = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return `#/${path}${search.size > 0 ? `?${search.toString()}` : ""}`;
}

export function go(path: string, query?: Query): void {
  location.hash = href(path, query);
}

function onHashChange(notify: () => void): () => void {
  addEventListener("hashchange", notify);
  return () => removeEventListener("hashchange", notify);
}
