import type { ChildResult, Turn } from "../../../sdk/index.ts";
import type { Queryable } from "../../../shared/db/postgres.ts";
import type { Claim } from "../../../shared/tasks/claim.ts";
import { artifactsOf, historyStart, readTurns } from "../../../shared/tasks/reads.ts";
import type { WaitRequest, WaitState } from "../../../shared/tasks/rows.ts";
import type { StoredEntry } from "./entry.ts";

export type StoredWait = WaitRequest & {
  id: string;
  key: string;
  fingerprint: string;
  state: WaitState;
  result: unknown;
  /** In seconds since the epoch. */
  settledAt?: number | null;
  child: ChildResult | null;
  /** Whether the child failed in a way that delegating again would only repeat. */
  childIsFinal?: boolean;
};

/** A row of the ledger. */
export interface StoredEffect {
  key: string;
  tool: string;
  fingerprint: string;
  finished: boolean;
  /** False only if the tool said that it failed. */
  mayHaveActed: boolean;
}

/** What a run starts from: the transcript, and what earlier runs stored under the task's scope. */
export interface StoredState {
  transcript: Turn[];
  steps: Map<string, StoredEntry>;
  effects: StoredEffect[];
  /** Oldest first. */
  waits: Map<string, StoredWait>;
}

const READ_SCOPE = `
  select
    (select coalesce(json_agg(step), '[]') from (
      select key, value as result, kind, number, began, position, delay_ms as "delayMs", took_ms as "tookMs", build
      from taskfleet.steps where scope = $1) step) as steps,
    (select coalesce(json_agg(effect), '[]') from (
      select key, tool, fingerprint, outcome is not null as finished,
        outcome->>'status' is distinct from 'error' or outcome->>'done' is not null as "mayHaveActed"
      from taskfleet.effects where scope = $1) effect) as effects,
    (select coalesce(json_agg(wait order by wait.id), '[]') from (
      select w.id, w.key, w.fingerprint, w.kind, w.request, w.state, w.result,
        extract(epoch from w.settled_at) as "settledAt", ended.*
      from taskfleet.waits w left join lateral (
        select t.failure_is_final as "childIsFinal",
          json_build_object('taskId', t.id, 'agent', t.agent, 'state', t.state, 'text', coalesce(t.text, ''),
            'error', t.error, 'artifacts', ${artifactsOf("t.id")}) as child
        from taskfleet.tasks t where w.kind = 'child' and w.state <> 'pending' and t.id = w.id) ended on true
      where w.scope = $1 and w.key is not null) wait) as waits`;

interface ScopeRow {
  steps: StoredEntry[];
  effects: StoredEffect[];
  waits: StoredWait[];
}

/** The first run of a context's first task reads nothing. */
export async function loadStoredState(db: Queryable, { task, resumed }: Claim): Promise<StoredState> {
  const end = task.historyEnd ?? 0;
  const [transcript, scope] = await Promise.all([
    end > 0 ? readTurns(db, task, historyStart(end), end) : [],
    resumed ? db.query<ScopeRow>({ name: "read-scope", text: READ_SCOPE, values: [task.scope] }) : undefined,
  ]);
  const { steps = [], effects = [], waits = [] } = scope?.rows[0] ?? {};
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
