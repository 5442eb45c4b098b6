import type * as A2A from "@a2a-js/sdk";
import { TaskState as A2AState } from "@a2a-js/sdk";
import { z } from "zod";
import { Identifier } from "../../../sdk/client/requests.ts";
import { TaskState } from "../../../sdk/client/schemas.ts";
import { A2A_STATES, HistoryLength, presenter } from "../../../shared/a2a/index.ts";
import { userOf } from "../../../shared/keys/index.ts";
import { countTasks, listTasks, withoutFileBytes } from "../../../shared/tasks/index.ts";
import { parse } from "../http/body.ts";
import type { Services } from "../services.ts";
import type { Call } from "./call.ts";

const ListRequest = z.object({
  contextId: z.literal("").or(Identifier),
  status: z.int().min(0, "Expected a task state, such as TASK_STATE_WORKING"),
  pageSize: z.int().min(1).max(100).default(50),
  pageToken: z.string(),
  historyLength: HistoryLength,
  statusTimestampAfter: z.iso.datetime({ offset: true }).pipe(z.coerce.date()).optional(),
  includeArtifacts: z.boolean().optional(),
});

/** The tasks that the caller's tenant sent to this agent, the latest change first. A user gets only their own. */
export async function listAgentTasks(
  { db }: Services,
  { facts: { caller, agent } }: Call,
  request: A2A.ListTasksRequest,
): Promise<A2A.ListTasksResponse> {
  const { contextId, status, pageSize, pageToken, historyLength, ...rest } = parse(ListRequest, request);
  const state = TaskState.options.find((known) => A2A_STATES[known] === request.status);
  // A state that A2A has and no task here is ever in.
  if (status !== A2AState.TASK_STATE_UNSPECIFIED && !state)
    return { tasks: [], nextPageToken: "", pageSize, totalSize: 0 };

  const filter = {
    tenant: caller.tenant,
    owner: userOf(caller),
    entryAgent: agent.name,
    parentId: null,
    contextId: contextId || undefined,
    state,
    updatedSince: rest.statusTimestampAfter,
  };
  const [{ items: tasks, nextCursor }, totalSize] = await Promise.all([
    listTasks(db, filter, { by: "updatedAt", limit: pageSize, cursor: pageToken }),
    countTasks(db, filter),
  ]);
  const shown = tasks.map(await presenter(db, tasks, historyLength, withoutFileBytes));
  return {
    tasks: rest.includeArtifacts ? shown : shown.map((task) => ({ ...task, artifacts: [] })),
    nextPageToken: nextCursor ?? "",
    pageSize,
    totalSize,
  };
}
