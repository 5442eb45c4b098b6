import { z } from "zod";
import type { Message } from "../../../sdk/client/schemas.ts";
import { TaskError, ToolError } from "../../../sdk/index.ts";
import { fingerprint } from "../../../shared/db/index.ts";
import { describeIssues } from "../../../shared/errors.ts";
import { fingerprintWithFiles } from "../../../shared/large-values/index.ts";
import type { Entry } from "../history/entry.ts";
import { checkBytes, checkCount, checkSize, LIMITS } from "../limits.ts";
import { suspend, uniqueKey, type Frame } from "./frame.ts";
import { checkListed, childInput } from "./other-agents.ts";
import { perform } from "./perform.ts";

/** It leaves most of a worker's slots to other work, and is within what models' providers allow at once. */
const DEFAULT_CONCURRENCY = 20;
/** A map starts this many children in one commit. */
const MAX_CONCURRENCY = 1_000;

const MapArguments = z.object({
  requests: z.array(z.unknown()),
  options: z.strictObject({
    concurrency: z
      .preprocess((most) => (typeof most === "number" ? Math.min(MAX_CONCURRENCY, most) : most), z.int().min(1))
      .default(DEFAULT_CONCURRENCY),
    key: z.union([z.string(), z.number()]).optional(),
  }),
});

/** Gives the children's `ChildResult`s. To the history the whole map is one call, which is known by all its requests. */
export async function map(
  frame: Frame,
  agent: string,
  givenRequests: unknown,
  givenOptions: unknown = {},
): Promise<unknown> {
  const { run } = frame;
  if (Array.isArray(givenRequests)) checkCount(LIMITS.mapRequests, givenRequests.length);
  const { data, error } = MapArguments.safeParse({ requests: givenRequests, options: givenOptions });
  if (error) throw invalidMap(describeIssues(error));
  const { requests, options } = data;
  checkSize(LIMITS.mapRequests, requests);
  const items = requests.map((request, place) => {
    const input = inputAt(place, request);
    return { input, fingerprint: fingerprintWithFiles([agent, input]) };
  });
  const print = fingerprint(items.map((item) => item.fingerprint));
  const name = options.key === undefined ? agent : `${agent}/${options.key}`;
  const key = uniqueKey(frame, `map/${name}`, "give each map its own { key }");
  const wait = run.stored.waits.get(key);

  async function live(inside: Frame): Promise<unknown> {
    // A map that has ended comes here only if its results were too large to load.
    if (wait && wait.state !== "pending") checkBytes(LIMITS.mapResults, Infinity);
    if (wait) return suspend(inside, key, wait.id);
    await checkListed(run, "delegates", agent);
    if (items.length === 0) return [];
    const { concurrency } = options;
    return suspend(inside, key, { kind: "map", key, fingerprint: print, request: { agent }, concurrency, items });
  }
  function failureIn(): Entry["failure"] {
    const { children = [], failuresAreFinal = false } = wait?.mapResults ?? {};
    const failed = children.filter(({ state }) => state !== "completed");
    const [message, ...further] = new Set(failed.map((child) => child.error?.message ?? ""));
    return message === undefined ? undefined : { message, further, recorded: failuresAreFinal };
  }
  // An empty map has no wait, so only its stored result can tell that the list has changed.
  const accepts = (results: unknown): boolean => Array.isArray(results) && results.length === items.length;
  return perform(frame, { key, kind: "map", fingerprint: print, live, accepts, failureIn });
}

function inputAt(place: number, request: unknown): Message {
  try {
    return childInput(request);
  } catch (error) {
    throw error instanceof ToolError ? invalidMap(`requests[${place}]: ${error.message}`) : error;
  }
}

/** Another attempt would give the same arguments, so a mistake in them ends the task. */
function invalidMap(fault: string): TaskError {
  return new TaskError(`ctx.map(agent, requests, options) has started nothing. ${fault}`, { code: "invalid_map" });
}
