import type { Context } from "hono";
import { z } from "zod";
import { Confirmation, Metadata, TaskState } from "../../../sdk/client/schemas.ts";
import { readTraceparent } from "../../../shared/observability/index.ts";
import { publicTask, type StoredTask } from "../../../shared/tasks/index.ts";
import { untilClosed, type Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import { findAllowedAgent, findTask } from "../tasks/find.ts";
import { answer, followFrom, submitAndFollow, type Followed } from "../tasks/send.ts";

/** What every shortcut's request may have. */
export const ShortcutRequest = z.object({
  metadata: Metadata.nullish(),
  task_id: z.string().nullish().meta({ description: "Makes this the answer to that task's question." }),
  question_id: z
    .uuid()
    .nullish()
    .meta({ description: "With `task_id`: the question or confirmation that it answers." }),
});

/** What every shortcut's reply has. */
export const ShortcutReply = z.object({ task_id: z.uuid(), state: TaskState, confirmation: Confirmation.optional() });

export function standingOf(task: StoredTask): z.infer<typeof ShortcutReply> {
  const { id, state, confirmation } = publicTask(task);
  return { task_id: id, state, confirmation };
}

/** Sends a text to a shortcut's agent. Where that agent is not registered, the shortcut is a 404. */
export async function deliver(
  c: Context<Env>,
  services: Services,
  agentName: string,
  { text, metadata, task_id: taskId, question_id: questionId }: z.infer<typeof ShortcutRequest> & { text: string },
  ids: { contextId?: string; traceId?: string } = {},
): Promise<Followed> {
  const { caller } = c.var;
  const { name: agent } = await findAllowedAgent(services, caller, agentName);
  if (!taskId) {
    const trace = ids.traceId ? { traceId: ids.traceId } : readTraceparent(c.req.header("traceparent"));
    const request = { agent, input: { text }, metadata: metadata ?? {}, contextId: ids.contextId, ...trace };
    return submitAndFollow(services, caller, request, untilClosed(c));
  }
  const task = await findTask(services, caller, taskId);
  const signal = untilClosed(c);
  return followFrom(
    services,
    caller,
    task.id,
    await answer(services, task, { message: { text }, sender: caller, questionId: questionId ?? undefined }),
    signal,
  );
}
