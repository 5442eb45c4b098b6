import { z } from "zod";
import { NewTask } from "../../../sdk/client/requests.ts";
import { allow } from "../access/allow.ts";
import { body, errors, json, type Api } from "../api/describe-route.ts";
import { jsonBody } from "../http/body.ts";
import type { Services } from "../services.ts";
import { settle } from "../tasks/settle.ts";
import { deliver, ShortcutReply, ShortcutRequest, standingOf } from "./deliver.ts";
import { readToolCalls, ToolCall } from "./tool-calls.ts";

const AGENT = "city";

const Ask = ShortcutRequest.extend({ query: z.string(), conversation_id: NewTask.shape.contextId.nullable() }).meta({
  example: { query: "What time is it in Tokyo?" },
});
const Headers = z.object({
  "x-trace-id": z
    .string()
    .regex(/^[ -~]{0,128}$/, "Expected at most 128 ASCII characters")
    .optional()
    .meta({ description: "Becomes the task's trace id." }),
});
const Reply = ShortcutReply.extend({
  answer: z.string(),
  trace_id: z.string(),
  conversation_id: z.string(),
  tool_calls: z.array(ToolCall),
});

export function addAskShortcut(api: Api, services: Services): void {
  api.openapi(
    {
      method: "post",
      path: "/v1/ask",
      tags: ["Shortcuts"],
      summary: "Ask the city agent, and wait",
      middleware: [allow("tasks", "user"), jsonBody],
      request: { body: body(Ask), headers: Headers },
      responses: { 200: json(Reply, "The task has ended or asks"), ...errors },
    },
    async (c) => {
      const { query, conversation_id, ...rest } = c.req.valid("json");
      const ids = {
        contextId: conversation_id ?? undefined,
        traceId: c.req.valid("header")["x-trace-id"] || undefined,
      };
      const task = await settle(services, await deliver(c, services, AGENT, { ...rest, text: query }, ids));
      const { text, error, traceId, contextId } = task;
      const answer = text ?? error?.message ?? "";
      const reply = {
        answer,
        trace_id: traceId,
        conversation_id: contextId,
        tool_calls: await readToolCalls(services, c.var.caller, task),
      };
      return c.json({ ...reply, ...standingOf(task) }, 200, { "x-trace-id": traceId });
    },
  );
}
