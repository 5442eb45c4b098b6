import type { UseQueryResult } from "@tanstack/react-query";
import { useState } from "react";

/** A query that has no data forgets its error while it tries again. This keeps it, so that a notice does not blink. */
export function useLastError({ error, isPending, errorUpdateCount }: UseQueryResult): Error | null {
  const [last, setLast] = useState(error);
  if (error && error !== last) setLast(error);
  return isPending && errorUpdateCount > 0 ? last : error;
}
