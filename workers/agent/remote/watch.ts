import { setTimeout as sleep } from "node:timers/promises";
import type * as A2A from "@a2a-js/sdk";
import { advanced } from "./messages.ts";
import { inTime, type Reached } from "./peer.ts";

const FIRST_POLL_MS = 50;
const SLOWEST_POLL_MS = 2_000;
/** A stream may miss an event or die unseen, so a silent one is not believed for longer than this. */
const SILENCE_MS = 30_000;

export interface Watch {
  signal: AbortSignal;
  /** Whether the task needs something done here. */
  until(this: void, task: A2A.Task): boolean;
  progress(this: void, task: A2A.Task): void;
}

/** Follows a remote task. Its stream only shows progress and says when to look: what counts is the stored task. */
export async function watchTask({ card, client }: Reached, id: string, watch: Watch): Promise<A2A.Task> {
  for (let delayMs = 0; ; delayMs = Math.min(Math.max(FIRST_POLL_MS, delayMs * 2), SLOWEST_POLL_MS)) {
    const signal = inTime(watch.signal);
    const task = await client.getTask({ tenant: "", id, historyLength: 0 }, { signal });
    if (watch.until(task)) return task;
    watch.progress(task);
    // A subscription fails if the task has just ended. Any other fault will show when the task is read again.
    if (card.capabilities?.streaming) await follow(client, task, watch).catch(() => {});
    await sleep(delayMs, undefined, { signal: watch.signal });
  }
}

async function follow(client: Reached["client"], task: A2A.Task, watch: Watch): Promise<void> {
  const hangUp = new AbortController();
  const silence = setTimeout(() => hangUp.abort(), SILENCE_MS);
  try {
    const signal = AbortSignal.any([watch.signal, hangUp.signal]);
    for await (const event of client.resubscribeTask({ tenant: "", id: task.id }, { signal })) {
      silence.refresh();
      task = advanced(task, event);
      if (watch.until(task)) return;
      watch.progress(task);
    }
  } finally {
    clearTimeout(silence);
    hangUp.abort();
  }
}
