import { z } from "zod";
import type { Caller } from "../../../shared/keys/index.ts";
import { readOwnEvents, type StoredTask } from "../../../shared/tasks/index.ts";
import { maySeeEvent } from "../access/confine.ts";
import type { Services } from "../services.ts";

export const ToolCall = z.object({
  name: z.string(),
  arguments: z.unknown(),
  ok: z.boolean(),
  output: z.unknown(),
  error: z.string().nullable(),
});

/** A task's finished calls, those from before a pause too. One that a crash made start twice is listed once. */
export async function readToolCalls(
  { db }: Services,
  caller: Caller,
  task: StoredTask,
): Promise<z.infer<typeof ToolCall>[]> {
  const all = await readOwnEvents(db, task, ["tool_start", "tool_end"]);
  const events = all.filter((event) => maySeeEvent(caller, task.id, event));
  const starts = new Map(events.flatMap(({ type, data }) => (type === "tool_start" ? [[data.callId, data]] : [])));
  const ends = new Map(events.flatMap(({ type, data }) => (type === "tool_end" ? [[data.callId, data]] : [])));
  return [...starts].flatMap(([callId, start]) => {
    const end = ends.get(callId);
    if (!end) return [];
    const { tool: name, ok, output = null, error } = end;
    return { name, arguments: start.arguments, ok, output, error: error?.message ?? null };
  });
}
