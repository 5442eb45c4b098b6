import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import type { Agent } from "../../sdk/index.ts";
import { isRemote } from "../../shared/agents/describe.ts";
import type { Backend } from "../../shared/backend.ts";
import { onInterrupted } from "../../shared/queue/bus.ts";
import { consume } from "../../shared/queue/consumer.ts";
import type { Settings } from "../../shared/settings/settings.ts";
import type { Log } from "../../shared/telemetry/log.ts";
import type { Frame } from "./frame.ts";
import { keepLeases } from "./lease-keeper.ts";
import { joinRemoteAgent } from "./remote/join.ts";
import { createSlots } from "./slots.ts";
import { createToolClient } from "./tool-client.ts";

const DEFAULT_CONCURRENCY = 100;

export interface WorkerOptions {
  agents: Agent[];
  /** The most runs at once, over all agents. */
  concurrency?: number | undefined;
  toolsUrl: string;
}

export async function startAgentWorker(
  settings: Settings,
  log: Log,
  { db, store, registry }: Backend,
  { agents, concurrency = DEFAULT_CONCURRENCY, toolsUrl }: WorkerOptions,
): Promise<{ stop(): Promise<void> }> {
  const id = randomUUID();
  const tools = createToolClient(toolsUrl, settings.toolsToken);
  const frames = new AsyncLocalStorage<Frame>();
  const runtime = { db, store, registry, settings, log, tools, frames };
  const slots = createSlots(runtime, id, concurrency);
  const joined = agents.filter(isRemote).map((agent) => joinRemoteAgent(agent, runtime));
  const served = [...agents.filter((agent) => !isRemote(agent)), ...joined.map(({ agent }) => agent)];
  // Before anything is opened, since building a user's graph can fail.
  const subscriptions = served.map((agent) => ({
    queue: agent.name,
    concurrency: Math.min(concurrency, agent.concurrency ?? concurrency),
    rateLimit: agent.rateLimit,
    handle: slots.serve(agent),
  }));

  const names = agents.map(({ name }) => name);
  const leases = await keepLeases(settings, log, {
    held: slots.held,
    status: () => ({ id, agents: names, concurrency, running: slots.held().length }),
  });
  const duties = await Promise.all(joined.map((remote) => remote.startDuties()));
  const stopListening = onInterrupted(settings.redisUrl, log, slots.interrupt);
  const consumer = consume(settings.redisUrl, log, subscriptions);

  return {
    async stop() {
      await consumer.stop(slots.drain(settings.drainMs));
      stopListening();
      await Promise.all([leases.stop(), tools.close(), ...duties.map((duty) => duty.stop())]);
    },
  };
}
