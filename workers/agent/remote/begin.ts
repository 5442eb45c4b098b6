import { setTimeout as sleep } from "node:timers/promises";
import type * as A2A from "@a2a-js/sdk";
import type { Client } from "@a2a-js/sdk/client";
import type { RemoteAgent } from "../../../sdk/remote-agent.ts";
import { isDatabaseOutage, type Queryable } from "../../../shared/db/index.ts";
import {
  CONTEXT_STEP,
  readRemoteContext,
  readRemoteId,
  recordRemoteId,
  type TaskRow,
} from "../../../shared/tasks/index.ts";
import type { Run } from "../run/run.ts";
import { openingOf, sendRequest } from "./messages.ts";
import { failureOf, inTime } from "./peer.ts";

const RECORD_RETRY_MS = 200;

/** The id of the remote task, begun now unless an earlier run did. An agent may reply with a message instead. */
export async function begin(
  run: Run,
  db: Queryable,
  agent: RemoteAgent,
  client: Client,
): Promise<string | A2A.Message> {
  const { log } = run.runtime;
  const { task, timeLeftMs } = run.claim;
  const known = await run.read(readRemoteId(db, task.id));
  if (known !== undefined) return known;

  const contextId = await run.read(readRemoteContext(db, task));
  run.signal.throwIfAborted();
  // Not the run's signal: a send that is cut off may leave a remote task whose id nobody knows.
  const signal = AbortSignal.timeout(Math.max(1, Math.ceil(timeLeftMs)));
  // The message's id is the same in every run, for an agent that recognises a repeat.
  const request = sendRequest(openingOf(run.request), { messageId: task.id, contextId });
  const reply = await client.sendMessage(request, { signal }).catch((error: unknown) => {
    throw failureOf(agent, error);
  });
  if (reply.contextId && !run.over) run.note(CONTEXT_STEP, reply.contextId, "state");
  if ("messageId" in reply) return reply;

  const standing = await record(db, task, reply.id, signal);
  if (standing !== reply.id) {
    // Another run got there while this one was frozen, or was being drained.
    await cancel(client, reply.id).catch((error: unknown) =>
      log.warn({ err: error, taskId: task.id, remoteId: reply.id }, "a surplus remote task could not be canceled"),
    );
  }
  run.journal.saveSoon();
  return standing;
}

/** Only this process knows the id, so it waits for Postgres. */
async function record(db: Queryable, task: TaskRow, remoteId: string, signal: AbortSignal): Promise<string> {
  for (;;) {
    try {
      return await recordRemoteId(db, task, remoteId);
    } catch (error) {
      if (!isDatabaseOutage(error)) throw error;
      await sleep(RECORD_RETRY_MS, undefined, { signal, ref: false });
    }
  }
}

export function cancel(client: Client, id: string, ...signals: AbortSignal[]): Promise<A2A.Task> {
  return client.cancelTask({ tenant: "", id, metadata: undefined }, { signal: inTime(...signals) });
}
