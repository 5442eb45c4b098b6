import type { Client, Task } from "../../sdk/client/index.ts";
import { isFinal } from "../../sdk/client/schemas.ts";
import type { Effects, Violation } from "./audit.ts";
import { persist } from "./caller.ts";
import { untilDoneOrStalled } from "./stall.ts";

// A schedule ticks all through the drill. Each tick's task writes its own id to the second database.

const SCHEDULE = { name: "drill", cron: "*/2 * * * * *", agent: "ticker", text: "Tick", overlap: "allow" } as const;

export async function startTicks(client: Client): Promise<void> {
  await client.createSchedule(SCHEDULE);
}

/** A task, and the time that it was made for. */
export interface Tick {
  task: Task;
  at: string;
}

/** Waits for one more tick, to show that the faults have not stopped them, and then for all their tasks to end. */
export async function stopTicks(
  client: Client,
  problem: (detail: string) => void,
  signal: AbortSignal,
): Promise<Tick[]> {
  let tasks = await listTicks(client, signal);
  const before = tasks.length;
  const until = (isDone: () => boolean, progress: () => number): Promise<void> =>
    untilDoneOrStalled(
      () => listTicks(client, signal).then((listed) => ((tasks = listed), isDone())),
      progress,
      signal,
    );
  const open = (): number => tasks.filter(({ state }) => !isFinal(state)).length;

  await until(
    () => tasks.length > before,
    () => before,
  );
  if (tasks.length === before) problem("The schedule has stopped ticking");
  await persist(() => client.pauseSchedule(SCHEDULE.name), signal);
  await until(() => open() === 0, open);
  const ticks: Tick[] = [];
  for (const task of tasks)
    ticks.push({ task, at: (await persist(() => client.trace(task.id), signal)).replay.requestedAt });
  return ticks;
}

async function listTicks(client: Client, signal: AbortSignal): Promise<Task[]> {
  const tasks: Task[] = [];
  let cursor: string | undefined;
  do {
    const query = { agent: SCHEDULE.agent, limit: 200, cursor };
    const page = await persist(() => client.list(query), signal);
    tasks.push(...page.items);
    cursor = page.nextCursor ?? undefined;
  } while (cursor !== undefined);
  return tasks;
}

export function auditTicks(ticks: Tick[], effects: Effects): Violation[] {
  const seen = new Set<string>();
  return ticks.flatMap(({ task: { id, state }, at }): Violation[] => {
    const writes = effects.get(id)?.length ?? 0;
    const isRepeat = seen.has(at);
    seen.add(at);
    if (isRepeat) return [{ kind: "duplicateEffects", detail: `The tick of ${at} made a second task, ${id}` }];
    if (state === "completed" && writes === 1) return [];
    const kind = writes > 1 ? "duplicateEffects" : isFinal(state) ? "wrongResults" : "lost";
    return [{ kind, detail: `The tick of ${at} (${id}) is ${state}, and wrote ${writes} times` }];
  });
}
