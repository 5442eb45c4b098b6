import { z } from "zod";
import { Identifier, instantOf, type TaskFilters } from "../../../sdk/client/requests.ts";
import { Refusal } from "../../../shared/errors.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import type { TaskFilter } from "../../../shared/tasks/index.ts";
import { parse } from "../http/body.ts";
import type { Services } from "../services.ts";
import { sightOf } from "./find.ts";

// The filters of a list and of a bulk action, as a caller writes them.

const METADATA_PREFIX = "metadata.";
const Labels = z.record(
  Identifier,
  z
    .union([z.string(), z.number(), z.boolean()], "Expected a string, a number or a boolean")
    .transform(String)
    .pipe(Identifier),
);

/** Of the parameters that are not `known`, each must be `metadata.<key>`. Ignored, a misspelt one would widen the filter. */
export function metadataIn(parameters: Record<string, unknown>, known: object): Record<string, string> {
  const entries = Object.entries(parameters).filter(([name]) => !Object.hasOwn(known, name));
  const [unknown] = entries.find(([name]) => !name.startsWith(METADATA_PREFIX)) ?? [];
  if (unknown !== undefined) throw new Refusal("invalid_request", `There is no filter ${JSON.stringify(unknown)}`);
  const checked = Object.entries(parse(Labels, Object.fromEntries(entries)));
  return Object.fromEntries(checked.map(([name, value]) => [name.slice(METADATA_PREFIX.length), value]));
}

/** It finds only what the caller may see. */
export function filterFor(
  { settings: { timezone } }: Services,
  caller: Caller,
  { parentId, since: from, until: to, ...given }: Omit<TaskFilters, "metadata">,
  metadata: Record<string, string>,
): TaskFilter {
  const { since, until } = rangeOf(from, to, timezone);
  return { ...given, ...sightOf(caller), parentId: parentId === "none" ? null : parentId, since, until, metadata };
}

/** A caller's `since` and `until`, in UTC. */
export function rangeOf(from: string | undefined, to: string | undefined, timezone: string) {
  const since = from && instantOf(from, timezone, "start");
  const until = to && instantOf(to, timezone, "end");
  if (since && until && since > until) throw new Refusal("invalid_request", `since (${from}) is after until (${to})`);
  return { since, until };
}
