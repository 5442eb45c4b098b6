import { Gauge, type Registry } from "prom-client";
import { listAgents } from "../agents/registry.ts";
import { listLiveWorkers } from "../agents/workers.ts";
import type { Queryable } from "../db/postgres.ts";
import { readLoad, sumLoad } from "../measurements/load.ts";

const OLDEST_DELIVERY = `
  select count(*)::integer as pending, coalesce(extract(epoch from now() - min(trying_since)), 0)::float as seconds
  from taskfleet.deliveries where state = 'pending'`;

/**
 * The whole fleet's state, read from Postgres at each scrape. Every gateway gives the same values, and still does while
 * no worker is running. Gives the way to refresh them, which never rejects.
 */
export function createFleetGauges(registry: Registry, db: Queryable): () => Promise<void> {
  const gauge = (name: string, help: string, ...labelNames: string[]) =>
    new Gauge({ name: `taskfleet_${name}`, help, labelNames, registers: [registry] });
  const ofAgents = {
    backlog: gauge("backlog", "Tasks that are due and that no worker has.", "agent"),
    oldestWait: gauge("oldest_wait_seconds", "How long the oldest of the backlog has been due.", "agent"),
    running: gauge("running", "Tasks that a worker has.", "agent"),
    paused: gauge("paused", "1 while the agent is paused.", "agent"),
    workers: gauge("workers", "Live workers that run the agent.", "agent"),
  };
  const deliveries = gauge("webhook_backlog", "Webhook deliveries that are pending.");
  const oldestDelivery = gauge("webhook_oldest_wait_seconds", "How long the oldest of those has been pending.");
  const databaseUp = gauge("database_up", "Whether Postgres answered this scrape.");

  const read = () =>
    Promise.all([
      listAgents(db),
      readLoad(db),
      listLiveWorkers(db),
      db.query<{ pending: number; seconds: number }>(OLDEST_DELIVERY),
    ]);

  return async () => {
    const state = await read().catch(() => undefined);
    databaseUp.set(state ? 1 : 0);
    // An old value, or a zero, would mislead an autoscaler. A missing one does not.
    for (const each of Object.values(ofAgents)) each.reset();
    if (!state) return;
    const [agents, loads, workers, { rows }] = state;
    for (const { name: agent, paused } of agents) {
      const { backlog, oldestWaitMs, running } = sumLoad(loads.filter((load) => load.agent === agent));
      ofAgents.backlog.set({ agent }, backlog);
      ofAgents.oldestWait.set({ agent }, oldestWaitMs / 1_000);
      ofAgents.paused.set({ agent }, Number(paused));
      ofAgents.running.set({ agent }, running);
      ofAgents.workers.set({ agent }, workers.filter((worker) => worker.agents.includes(agent)).length);
    }
    deliveries.set(rows[0]?.pending ?? 0);
    oldestDelivery.set(rows[0]?.seconds ?? 0);
  };
}
