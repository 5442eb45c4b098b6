import type { EventData, TaskEvent } from "../../../sdk/client/events.ts";
import type { Artifact } from "../../../sdk/client/index.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";

export type Step = { key: string; taskId: string; agent: string } & (
  | { kind: "thought" | "setback"; text: string }
  | { kind: "handoff"; to: string; text: string }
  | { kind: "delegate"; to: string; text: string; childId: string }
  | { kind: "tool"; tool: string; arguments: unknown; end?: EventData<"tool_end"> }
);

/** What a task's events have told so far. */
export interface Progress {
  lastId: number;
  steps: Step[];
  /** The answer so far, and the last status, of the task and of each descendant. */
  texts: Record<string, string>;
  statuses: Record<string, EventData<"status">>;
  artifacts: Artifact[];
  done?: EventData<"done">;
}

export const NO_PROGRESS: Progress = { lastId: 0, steps: [], texts: {}, statuses: {}, artifacts: [] };

export function advance(before: Progress, event: TaskEvent): Progress {
  if (event.id <= before.lastId) return before;
  const progress = { ...before, lastId: event.id };
  const { taskId, agent } = event.data;
  const from = { key: String(event.id), taskId, agent };
  const add = (step: Step): Progress => ({ ...progress, steps: replacing(progress.steps, step, "key") });
  const write = (text: string) => ({ ...progress.texts, [taskId]: text });

  switch (event.type) {
    case "thought":
      return add({ ...from, kind: "thought", text: event.data.text });
    case "progress": {
      const { data } = event.data;
      return add({ ...from, kind: "thought", text: typeof data === "string" ? data : JSON.stringify(data) });
    }
    case "delegate":
      return add({ ...from, ...event.data, kind: "delegate" });
    case "handoff":
      return { ...add({ ...from, kind: "handoff", to: event.data.to, text: event.data.note }), texts: write("") };
    case "tool_start":
      // A call that is made again, after an approval or a crash, keeps its place.
      return add({ ...from, ...event.data, kind: "tool", key: `${taskId}/${event.data.callId}` });
    case "tool_end": {
      const call = progress.steps.find(({ key }) => key === `${taskId}/${event.data.callId}`);
      return call?.kind === "tool" ? add({ ...call, end: event.data }) : progress;
    }
    case "token":
      return {
        ...progress,
        texts: write((progress.texts[taskId] ?? "").slice(0, event.data.offset) + event.data.text),
      };
    case "artifact":
      return { ...progress, artifacts: replacing(progress.artifacts, event.data.artifact, "name") };
    case "status": {
      const { state, error } = event.data;
      const noted = error && !isFinal(state) ? add({ ...from, kind: "setback", text: error.message }) : progress;
      return { ...noted, statuses: { ...progress.statuses, [taskId]: event.data } };
    }
    case "done":
      return { ...progress, done: event.data };
    default:
      return progress;
  }
}

function replacing<Item>(items: Item[], item: Item, by: keyof Item): Item[] {
  const index = items.findIndex((other) => other[by] === item[by]);
  return index < 0 ? [...items, item] : items.with(index, item);
}
