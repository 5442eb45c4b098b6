import type { Span, Trace } from "../../../sdk/client/index.ts";
import { count } from "../parts/figures.ts";

export interface SpanWords {
  label: string;
  note: string;
  /** Decides the bar's colour. */
  family: "task" | "wait" | "run" | "model" | "tool" | "person" | "failed";
}

const QUEUES: Record<string, string> = {
  context: "Waits for its turn",
  scheduled: "Waits for its start",
  limit: "Waits for a tool's limit",
  retry: "Waits to retry",
};

export function describeSpan(span: Span, trace: Trace): SpanWords {
  const words = describeKind(span, trace);
  if (!span.error && span.outcome !== "crashed") return words;
  return {
    ...words,
    family: "failed",
    note: span.kind === "run" || span.kind === "task" ? words.note : `${words.note}, failed`,
  };
}

function describeKind({ kind, name, taskId, attempt = 1, outcome, tokens }: Span, { tasks }: Trace): SpanWords {
  switch (kind) {
    case "task":
      return { family: "task", label: name, note: tasks.find(({ id }) => id === taskId)?.state ?? "" };
    case "queue":
      return { family: "wait", label: QUEUES[name] ?? "Queued", note: "" };
    case "run": {
      // A run that goes on after a pause belongs to the same attempt.
      const label = attempt > 1 ? `Attempt ${attempt}` : "Run";
      return { family: "run", label, note: `${name}, ${outcome?.replace("-", " ") ?? "running"}` };
    }
    case "model": {
      const used = (tokens?.input ?? 0) + (tokens?.output ?? 0);
      return { family: "model", label: name, note: used > 0 ? `model, ${count(used, "token")}` : "model" };
    }
    case "tool":
      return { family: "tool", label: name, note: "tool" };
    case "question":
      return { family: "person", label: "Question", note: name };
    case "approval":
      return { family: "person", label: "Approval", note: name };
    case "sleep":
    case "signal":
      return { family: "wait", label: name, note: kind };
    case "handoff":
      return { family: "task", label: "Handoff", note: `to ${name}` };
    default:
      return { family: "run", label: name, note: kind };
  }
}
