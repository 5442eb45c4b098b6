import { Gauge, type Registry } from "prom-client";
import { listAgents, listLiveWorkers } from "../../agents/index.ts";
import type { Queryable } from "../../db/index.ts";
import { readLoad, sumLoad } from "../../tasks/index.ts";
import { readDeliveryBacklog } from "../../webhooks/index.ts";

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

  const read = () => Promise.all([listAgents(db), readLoad(db), listLiveWorkers(db), readDeliveryBacklog(db)]);

  return async () => {
    const state = await read().catch(() => undefined);
    databaseUp.set(state ? 1 : 0);
    // An old value, or a zero, would mislead an autoscaler. A missing one does not.
    for (const each of Object.values(ofAgents)) each.reset();
    if (!state) return;
    const [agents, loads, workers, posts] = state;
    for (const { name: agent, paused } of agents) {
      const { backlog, oldestWaitMs, running } = sumLoad(loads.filter((load) => load.agent === agent));
      ofAgents.backlog.set({ agent }, backlog);
      ofAgents.oldestWait.set({ agent }, oldestWaitMs / 1_000);
      ofAgents.paused.set({ agent }, Number(paused));
      ofAgents.running.set({ agent }, running);
      ofAgents.workers.set({ agent }, workers.filter((worker) => worker.agents.includes(agent)).length);
    }
    deliveries.set(posts.pending);
    oldestDelivery.set(posts.oldestSeconds);
  };
}
