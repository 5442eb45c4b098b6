import type { Turn } from "../../../sdk/index.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import type { StoredEffect } from "../../../shared/ledger/index.ts";
import {
  readHistoryTurns,
  readMapResults,
  readScope,
  type Claim,
  type StoredWait,
} from "../../../shared/tasks/index.ts";
import { LIMITS } from "../limits.ts";
import type { StoredEntry } from "./entry.ts";

/** What a run starts from: the transcript, and what earlier runs stored under the task's scope. */
export interface StoredState {
  transcript: Turn[];
  steps: Map<string, StoredEntry>;
  effects: StoredEffect[];
  /** Oldest first. */
  waits: Map<string, StoredWait>;
}

/** The first run of a context's first task reads nothing. */
export async function loadStoredState(db: Queryable, { task, resumed }: Claim): Promise<StoredState> {
  const [transcript, scope] = await Promise.all([
    readHistoryTurns(db, task),
    resumed ? readScope<StoredEntry>(db, task.scope) : undefined,
  ]);
  const { steps = [], effects = [], waits = [] } = scope ?? {};
  for (const wait of waits) {
    if (wait.kind !== "map" || wait.state === "pending") continue;
    wait.mapResults = await readMapResults(db, wait.request, LIMITS.mapResults.bytes);
  }
  return { transcript, steps: byKey(steps), effects, waits: byKey(waits) };
}

/** What `Run.note` stored under a key. It is still in its box, since the value itself may be `undefined`. */
export function noteAt({ steps }: StoredState, key: string): { value?: unknown } | undefined {
  const result = steps.get(key)?.result;
  return result && !("error" in result) ? result : undefined;
}

function byKey<Row extends { key: string }>(rows: Row[]): Map<string, Row> {
  return new Map(rows.map((row) => [row.key, row]));
}
