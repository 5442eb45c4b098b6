import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import type { Agent } from "../../sdk/index.ts";
import { codeOf, isRemote } from "../../shared/agents/index.ts";
import type { Backend } from "../../shared/backend.ts";
import type { Log } from "../../shared/log.ts";
import { consume, onInterrupted } from "../../shared/queue/index.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { catchStrays } from "../../shared/strays.ts";
import type { Frame } from "./frame.ts";
import { keepLeases } from "./lease-keeper.ts";
import { joinRemoteAgent, type Joined } from "./remote/join.ts";
import { createSlots } from "./slots.ts";
import { createToolClient } from "./tool-client.ts";

const DEFAULT_CONCURRENCY = 100;

export interface WorkerOptions {
  /** Of the versions that share a name, the first takes new tasks and sets the limits of their queue. */
  agents: Agent[];
  build: string;
  /** The most runs at once, over all agents. */
  concurrency?: number | undefined;
  toolsUrl: string;
}

export async function startAgentWorker(
  settings: Settings,
  log: Log,
  { db, store, registry }: Backend,
  { agents, build, concurrency = DEFAULT_CONCURRENCY, toolsUrl }: WorkerOptions,
): Promise<{ stop(): Promise<void> }> {
  const id = randomUUID();
  const tools = createToolClient(toolsUrl, settings.toolsToken);
  const frames = new AsyncLocalStorage<Frame>();
  const runtime = { db, store, registry, settings, log, tools, frames, build };
  const slots = createSlots(runtime, id, concurrency);
  const joined = new Map<Agent, Joined>(
    agents.filter(isRemote).map((agent) => [agent, joinRemoteAgent(agent, runtime)]),
  );
  const served = agents.map((agent) => joined.get(agent)?.agent ?? agent);
  const current = served.filter((agent) => served.find(({ name }) => name === agent.name) === agent);
  // Before anything is opened, since building a user's graph can fail.
  const subscriptions = current.map((agent) => ({
    queue: agent.name,
    concurrency: Math.min(concurrency, agent.concurrency ?? concurrency),
    rateLimit: agent.rateLimit,
    handle: slots.serve(served.filter(({ name }) => name === agent.name)),
  }));

  const code = agents.map((agent) => codeOf(agent, build));
  const leases = await keepLeases(settings, log, {
    held: slots.held,
    status: () => ({ id, code, concurrency, running: slots.held().length }),
  });
  const duties = await Promise.all(Array.from(joined.values(), (remote) => remote.startDuties()));
  const stopCatching = catchStrays(log);
  const stopListening = onInterrupted(settings.redisUrl, log, slots.interrupt);
  const consumer = consume(settings.redisUrl, log, subscriptions);

  return {
    async stop() {
      await consumer.stop(slots.drain(settings.drainMs));
      stopListening();
      await Promise.all([leases.stop(), tools.close(), ...duties.map((duty) => duty.stop())]);
      stopCatching();
    },
  };
}
