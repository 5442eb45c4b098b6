import { randomUUID } from "node:crypto";
import { startTcpProxy } from "../../apps/drill/tcp-proxy.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import type { Dispatch } from "../../shared/queue/index.ts";
import {
  claimTask,
  createTaskStore,
  refOf,
  STORE_CONNECTIONS,
  submitTask,
  writeRun,
  type NewWait,
  type Outbox,
  type RunOutcome,
  type TaskRef,
  type TaskStore,
} from "../../shared/tasks/index.ts";
import { createServices } from "../support/services.ts";

const log = createLog("silent");

/** A migrated database, and the way to open stores on it, each of which stands for one process. */
export async function openDatabase() {
  const services = await createServices();
  await prepareDatabase(services.databaseUrl, {
    agents: [],
    tools: [],
    migrations: [],
    sampleData: [],
    webhooks: [],
    schedules: [],
  });
  const db = createPool(services.databaseUrl, log, 2);
  const pools = [db];
  const proxies: { close(): void }[] = [];
  /** What each commit would have told Redis. */
  const commits: Outbox[][] = [];
  return {
    url: services.databaseUrl,
    db,
    commits,
    dispatched: (): Dispatch[] => commits.flat().flatMap(({ dispatches }) => dispatches),
    rows: async (text: string, values?: unknown[]) => (await db.query(text, values)).rows,
    openStore({ url = services.databaseUrl, leaseMs = 60_000 } = {}) {
      const pool = createPool(url, log, STORE_CONNECTIONS);
      pools.push(pool);
      return createTaskStore({
        pool,
        log,
        leaseMs,
        outageTimeoutMs: Infinity,
        observe: (outboxes) => commits.push(outboxes),
      });
    },
    /** A store, and the count of the bytes that Postgres has sent it. */
    async openCountedStore() {
      const url = new URL(services.databaseUrl);
      const proxy = await startTcpProxy([Number(url.port)]);
      proxies.push(proxy);
      url.port = String(proxy.port);
      const counted = { store: this.openStore({ url: url.href }), bytesRead: 0 };
      proxy.cutAt = (chunk) => {
        counted.bytesRead += chunk.length;
        return false;
      };
      return counted;
    },
    async close() {
      await Promise.all(pools.map((pool) => pool.end()));
      for (const proxy of proxies) proxy.close();
      await services.stop();
    },
  };
}
export type TestDatabase = Awaited<ReturnType<typeof openDatabase>>;

export async function submit(store: TaskStore, contextId?: string, tenant = "t"): Promise<TaskRef> {
  return refOf((await submitTask(store, { tenant, agent: "a", input: { text: "go" }, metadata: {}, contextId })).task);
}

export interface TestRun {
  task: TaskRef;
  lease: number;
}

export async function claim(store: TaskStore, task: TaskRef, jobId = ""): Promise<TestRun | null> {
  const terms = {
    workerId: randomUUID(),
    versions: [{ agent: "a", version: "1", build: "test", attempts: 3, deadlineMs: 3_600_000 }],
    leaseMs: 60_000,
  };
  const claimed = await claimTask(store, task, { ...terms, jobId, admitSuspect: () => true });
  return claimed && { task, lease: claimed.lease };
}

/** Writes one thought, and with `outcome` ends the run. */
export function write(store: TaskStore, { task, lease }: TestRun, outcome?: RunOutcome, text = `lease ${lease}`) {
  return writeRun(
    store,
    task,
    lease,
    { events: [{ type: "thought", data: { text } }], usage: null, rows: [] },
    outcome,
  );
}

export const completed: RunOutcome = { type: "end", state: "completed", text: "done" };

export function waitingFor(...kinds: NewWait["kind"][]): RunOutcome & { type: "pause" } {
  const added = kinds.map((kind): NewWait => {
    const keyed = { key: randomUUID(), fingerprint: "f" };
    if (kind === "question") return { ...keyed, kind, request: { text: "?" } };
    if (kind === "child") return { ...keyed, kind, request: { agent: "a" }, input: { text: "go" } };
    return { ...keyed, kind, request: { kind: "call", tool: "t", arguments: {}, summary: "s" }, expiresInMs: null };
  });
  return { type: "pause", open: [], added, abandoned: [] };
}
