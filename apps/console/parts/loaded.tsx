import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Notice } from "./notice.tsx";
import { useLastError } from "./last-error.ts";

interface LoadedProps<Data> {
  query: UseQueryResult<Data>;
  /** As in "Could not load the tasks". */
  what: string;
  children(this: void, data: Data): ReactNode;
}

/** Shows a query's data, or that it is loading, or why it failed. Data that could not be refreshed says how old it is. */
export function Loaded<Data>({ query, what, children }: LoadedProps<Data>) {
  const { data, dataUpdatedAt } = query;
  const error = useLastError(query);
  const again = <button onClick={() => void query.refetch()}>Try again</button>;
  if (data === undefined) {
    if (!error) return <Loading what={what} />;
    return (
      <Notice tone="bad" title={`Could not load ${what}`} action={again}>
        {error.message}
      </Notice>
    );
  }
  return (
    <>
      {error && (
        <Notice
          tone="bad"
          title={`Showing ${what} as of ${new Date(dataUpdatedAt).toLocaleTimeString()}`}
          action={again}
        >
          {error.message}
        </Notice>
      )}
      {children(data)}
    </>
  );
}

export function Loading({ what }: { what: string }) {
  return (
    <div className="loading" role="status" aria-label={`Loading ${what}`}>
      <span />
      <span />
      <span />
    </div>
  );
}
