import { z } from "zod";
import type { TaskEvent } from "../../../sdk/client/events.ts";
import { isSettled } from "../../../sdk/client/schemas.ts";
import type { StoredTask } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { body, errors, json, type Api } from "../api/describe-route.ts";
import { jsonBody } from "../http/body.ts";
import { framed } from "../http/event-streams.ts";
import type { Services } from "../services.ts";
import type { Followed } from "../tasks/send.ts";
import { eventsUntilSettled } from "../tasks/settle.ts";
import { deliver, ShortcutReply, ShortcutRequest, standingOf } from "./deliver.ts";

const AGENT = "router";

const Query = ShortcutRequest.extend({ query: z.string() }).meta({ example: { query: "Hello" } });
const Routing = z.object({ scenario: z.string() });
const Result = z.object({
  response: z.string(),
  scenario: z.string().nullable(),
  coordination_log: z.array(z.string()),
  success: z.boolean(),
});
const Reply = ShortcutReply.extend({ query: z.string(), result: Result });

export function addQueryShortcuts(api: Api, services: Services): void {
  const middleware = [allow("tasks", "user"), jsonBody];
  const route = { method: "post" as const, tags: ["Shortcuts"], middleware, request: { body: body(Query) } };

  api.openapi(
    {
      ...route,
      path: "/query/sync",
      summary: "Ask the router, and wait",
      responses: { 200: json(Reply, "The task has ended or asks"), ...errors },
    },
    async (c) => {
      const { query, ...rest } = c.req.valid("json");
      const events = eventsUntilSettled(services, await deliver(c, services, AGENT, { ...rest, text: query }));
      const log: string[] = [];
      let step = await events.next();
      for (; !step.done; step = await events.next()) log.push(...step.value.flatMap(logLines));
      const task = step.value;
      return c.json({ query, result: resultOf(task, log), ...standingOf(task) }, 200);
    },
  );

  api.openapi(
    {
      ...route,
      path: "/query",
      summary: "Ask the router, and follow its work",
      responses: { 200: { description: "Unnamed server-sent events, until the task ends or asks" }, ...errors },
    },
    async (c) => {
      const { query, ...rest } = c.req.valid("json");
      return services.streams.open(c, frames(services, await deliver(c, services, AGENT, { ...rest, text: query })));
    },
  );
}

async function* frames(services: Services, followed: Followed): AsyncGenerator<string, void> {
  yield* framed({ data: { status: "processing", task_id: followed.task.id, state: followed.task.state } });
  const events = eventsUntilSettled(services, followed);
  let step = await events.next();
  for (; !step.done; step = await events.next()) {
    for (const log of step.value.flatMap(logLines)) yield* framed({ data: { type: "coordination", log } });
  }
  const task = step.value;
  if (!isSettled(task.state)) return;
  const { response, scenario, success } = resultOf(task, []);
  const standing = standingOf(task);
  yield* framed({ data: { type: "response", data: response, scenario, ...standing } });
  yield* framed({ data: { status: "complete", success, ...standing } });
}

function resultOf({ state, text, error, artifacts }: StoredTask, log: string[]): z.infer<typeof Result> {
  const routing = Routing.safeParse(artifacts.find(({ name }) => name === "routing")?.data).data;
  return {
    response: text ?? error?.message ?? "",
    scenario: routing?.scenario ?? null,
    coordination_log: log,
    success: state === "completed",
  };
}

function logLines({ type, data }: TaskEvent): string[] {
  if (type === "thought") return [`${data.agent}: ${data.text}`];
  if (type === "delegate") return [`${data.agent} → ${data.to}: ${data.text}`];
  if (type === "handoff") return [`${data.agent} hands over to ${data.to}${data.note && `: ${data.note}`}`];
  if (type === "tool_start") return [`${data.agent} calls ${data.tool}`];
  if (type === "done") return [`${data.agent}: ${data.state}`];
  return [];
}
