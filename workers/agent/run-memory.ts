import type { ChildResult, Turn } from "../../sdk/index.ts";
import type { Queryable } from "../../shared/db/postgres.ts";
import type { Claim } from "../../shared/tasks/claim.ts";
import { artifactsOf, HISTORY_TURNS, readTurns } from "../../shared/tasks/reads.ts";
import type { WaitRequest, WaitState } from "../../shared/tasks/rows.ts";

export type StoredWait = WaitRequest & {
  id: string;
  key: string;
  fingerprint: string;
  state: WaitState;
  result: unknown;
  child: ChildResult | null;
};

/** What a run starts from: the transcript, and what earlier runs stored under the task's scope. */
export interface RunMemory {
  history: Turn[];
  /** Each value is boxed, so that `undefined` can be stored. */
  steps: Map<string, { value?: unknown }>;
  /** Oldest first. */
  waits: Map<string, StoredWait>;
}

const READ_SCOPE = `
  select
    (select coalesce(json_agg(json_build_array(key, value)), '[]') from taskfleet.steps where scope = $1) as steps,
    (select coalesce(json_agg(wait order by wait.id), '[]') from (
      select w.id, w.key, w.fingerprint, w.kind, w.request, w.state, w.result,
        (select json_build_object('taskId', t.id, 'agent', t.agent, 'state', t.state, 'text', coalesce(t.text, ''),
           'error', t.error, 'artifacts', ${artifactsOf("t.id")})
         from taskfleet.tasks t where w.kind = 'child' and w.state <> 'pending' and t.id = w.id) as child
      from taskfleet.waits w where w.scope = $1 and w.key is not null) wait) as waits`;

interface ScopeRow {
  steps: [string, { value?: unknown }][];
  waits: StoredWait[];
}

/** The first run of a context's first task reads nothing. */
export async function loadMemory(db: Queryable, { task, resumed }: Claim): Promise<RunMemory> {
  const end = task.historyEnd ?? 0;
  const [history, stored] = await Promise.all([
    end > 0 ? readTurns(db, task, end - HISTORY_TURNS, end) : [],
    resumed ? db.query<ScopeRow>({ name: "read-scope", text: READ_SCOPE, values: [task.scope] }) : undefined,
  ]);
  const { steps = [], waits = [] } = stored?.rows[0] ?? {};
  return { history, steps: new Map(steps), waits: new Map(waits.map((wait) => [wait.key, wait])) };
}
