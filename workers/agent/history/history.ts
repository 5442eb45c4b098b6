import { Message } from "../../../sdk/client/schemas.ts";
import type { PendingRow } from "../../../shared/db/index.ts";
import type { StoredEffect } from "../../../shared/ledger/index.ts";
import { putStep, type StoredWait, type TaskRow } from "../../../shared/tasks/index.ts";
import { quoted } from "./divergence.ts";
import { bareRow, entryOf, type Entry, type StoredEntry } from "./entry.ts";
import type { StoredState } from "./stored-state.ts";
import { Timeline, type TimelineHost } from "./timeline.ts";

/**
 * Waits under these keys belong to no call to `ctx`, and so are in no timeline. LangGraph matches the answers to a
 * graph's own `interrupt()`, a breakpoint is known by its checkpoint, and a remote agent says itself which of its questions is open.
 */
const NOT_A_CALL = /^(interrupt|breakpoint|remote)\//;
const OUTCOME_APPROVAL = /#outcome-\d+$/;

/** What one agent has done for a task, in its timelines. `timelineId` tells which of them a key belongs to. */
export class History {
  readonly #host: TimelineHost;
  readonly #stored: StoredState;
  readonly #timelineId: (key: string) => string;
  readonly #entries = new Map<string, Entry[]>();
  readonly #open = new Map<string, Timeline>();

  constructor(host: TimelineHost, stored: StoredState, timelineId: (key: string) => string) {
    this.#host = host;
    this.#stored = stored;
    this.#timelineId = timelineId;
    for (const entry of entriesOf(stored)) {
      const id = timelineId(entry.key);
      const entries = this.#entries.get(id) ?? [];
      entries.push(entry);
      this.#entries.set(id, entries);
    }
  }

  /** Those whose code this run has entered, and has not finished. */
  get open(): Timeline[] {
    return [...this.#open.values()];
  }

  timelineOf(key: string): Timeline {
    return this.timeline(this.#timelineId(key));
  }

  timeline(id: string): Timeline {
    const timeline = this.#open.get(id) ?? new Timeline(this.#host, this.#entries.get(id) ?? []);
    this.#open.set(id, timeline);
    return timeline;
  }

  /** For a graph's node whose result is on its way to the store. It will not run again, so it needs no more rows. */
  finish(id: string): void {
    this.#open.get(id)?.close();
    this.#open.delete(id);
    this.#entries.delete(id);
  }

  takeRows({ scope, tenant, rootId }: TaskRow): PendingRow[] {
    return this.open
      .flatMap((timeline) => timeline.takeChanges().map(rowOf))
      .map((row) => {
        this.#stored.steps.set(row.key, row);
        return putStep({ ...row, scope, tenant, rootId });
      });
  }
}

/** A result that the code has not been given is not yet part of the history. */
function rowOf(entry: Entry): StoredEntry {
  const { key, kind, number, began, position, delayMs, tookMs, build } = entry;
  const isPending = position === null && entry.claimed && began !== null;
  return {
    key,
    result: entry.awaited || isPending ? null : entry.result,
    kind,
    number,
    began,
    position,
    delayMs,
    tookMs,
    build,
  };
}

/** Joins what the steps, the ledger and the waits each know of a call. Those with a wait come last, as they settled. */
function entriesOf({ steps, effects, waits }: StoredState): Iterable<Entry> {
  const entries = new Map(Array.from(steps, ([key, row]) => [key, entryOf(row)]));
  const entryAt = (key: string): Entry => {
    const entry = entries.get(key) ?? entryOf(bareRow(key, null));
    entries.delete(key);
    entries.set(key, entry);
    return entry;
  };
  for (const effect of effects) noteEffect(entryAt(effect.key), effect);
  for (const wait of [...waits.values()].toSorted((a, b) => (a.settledAt ?? 0) - (b.settledAt ?? 0))) {
    // A call that has only stood in line has done nothing, so new code is free to leave it out.
    if (wait.kind !== "limit" && !NOT_A_CALL.test(wait.key))
      noteWait(entryAt(wait.key.replace(OUTCOME_APPROVAL, "")), wait);
  }
  return entries.values();
}

function noteEffect(entry: Entry, { tool, fingerprint, mayHaveActed, finished }: StoredEffect): void {
  Object.assign(entry, { acted: true, fingerprint });
  if (mayHaveActed) entry.binding = { what: `called ${tool}`, finished };
}

function noteWait(entry: Entry, wait: StoredWait): void {
  Object.assign(entry, { acted: true, fingerprint: wait.fingerprint });
  entry.binding ??= { what: describeWait(wait), finished: false };
  const value = resultOf(wait);
  if (value !== undefined) Object.assign(entry, { result: { value }, awaited: true });
}

/** Undefined while the wait is open, and for an approval, whose call goes to the tool service again. */
function resultOf({ kind, state, result, child, mapResults }: StoredWait): unknown {
  if (kind === "map") return mapResults?.children;
  if (kind === "sleep" || kind === "signal") return state === "pending" ? undefined : result;
  return state === "answered" ? Message.parse(result) : (child ?? undefined);
}

function describeWait({ kind, request }: StoredWait): string {
  switch (kind) {
    case "question":
      return `asked ${quoted(request.text)}`;
    case "approval":
      return `sought approval for ${request.tool}`;
    case "child":
      return `delegated to ${request.agent}`;
    case "map":
      return `mapped ${request.agent} over ${request.size} requests`;
    case "sleep":
      return `slept for ${quoted(request.name)}`;
    case "signal":
      return `waited for the signal ${quoted(request.name)}`;
    case "limit":
      return `waited to call ${request.name}`;
    case "start":
      return "waited for its start";
  }
}
