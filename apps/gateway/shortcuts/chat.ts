import type { Context } from "hono";
import { z } from "zod";
import { Identifier } from "../../../sdk/client/requests.ts";
import { Usage } from "../../../sdk/client/schemas.ts";
import type { Caller } from "../../../shared/keys/index.ts";
import { usageOf, type StoredTask } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { body, errors, json, type Api } from "../api/describe-route.ts";
import { jsonBody } from "../http/body.ts";
import { framed } from "../http/event-streams.ts";
import type { Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import type { Followed } from "../tasks/send.ts";
import { eventsUntilSettled, settle } from "../tasks/settle.ts";
import { deliver, ShortcutReply, ShortcutRequest, standingOf } from "./deliver.ts";
import { readToolCalls, ToolCall } from "./tool-calls.ts";

const AGENT = "analyst";

const Chat = ShortcutRequest.extend({
  message: z.string(),
  thread_id: Identifier.nullish().meta({ description: "The conversation. Default: a new one." }),
  user_id: z.union([Identifier, z.int()]).nullish().meta({ description: "Becomes `metadata.userId`." }),
}).meta({ example: { message: "Chart sales by region" } });

export const ChatReply = ShortcutReply.extend({
  thread_id: z.string(),
  answer: z.string(),
  plan: z.unknown().meta({ description: "The last plan that had subtasks." }),
  tool_results: z.array(ToolCall),
  critique: z.unknown().meta({ description: "Null until the task has its answer." }),
  usage: Usage,
});

export function addChatShortcuts(api: Api, services: Services): void {
  const middleware = [allow("tasks", "user"), jsonBody];
  const route = { method: "post" as const, tags: ["Shortcuts"], middleware, request: { body: body(Chat) } };

  function send(c: Context<Env>, { message, thread_id, user_id, ...rest }: z.infer<typeof Chat>): Promise<Followed> {
    const metadata = user_id == null ? rest.metadata : { ...rest.metadata, userId: user_id };
    return deliver(c, services, AGENT, { ...rest, metadata, text: message }, { contextId: thread_id ?? undefined });
  }

  api.openapi(
    {
      ...route,
      path: "/api/chat",
      summary: "Ask the analyst, and wait",
      responses: { 200: json(ChatReply, "The task has ended or asks"), ...errors },
    },
    async (c) => {
      const task = await settle(services, await send(c, c.req.valid("json")));
      return c.json(await chatReply(services, c.var.caller, task), 200);
    },
  );

  api.openapi(
    {
      ...route,
      path: "/api/chat/stream",
      summary: "Ask the analyst, and follow its work",
      responses: {
        200: { description: "The task's events until it ends or asks, each with `task_id` and `thread_id`" },
        ...errors,
      },
    },
    async (c) => services.streams.open(c, frames(services, await send(c, c.req.valid("json")))),
  );
}

export async function chatReply(
  services: Services,
  caller: Caller,
  task: StoredTask,
): Promise<z.infer<typeof ChatReply>> {
  const { contextId, text, error, artifacts, usage } = task;
  const artifact = (name: string): unknown => artifacts.find((each) => each.name === name)?.data;
  return {
    thread_id: contextId,
    answer: text ?? error?.message ?? "",
    plan: artifact("plan") ?? [],
    tool_results: await readToolCalls(services, caller, task),
    critique: artifact("critique") ?? null,
    usage: usageOf(usage),
    ...standingOf(task),
  };
}

async function* frames(services: Services, followed: Followed): AsyncGenerator<string, void> {
  const ids = { task_id: followed.task.id, thread_id: followed.task.contextId };
  for await (const events of eventsUntilSettled(services, followed)) {
    const own = events.filter(({ data }) => data.taskId === ids.task_id);
    yield* framed(...own.map(({ id, type, data }) => ({ id, event: type, data: { ...data, ...ids } })));
  }
}
