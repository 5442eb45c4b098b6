import { Approval, ApprovalTerms, Message, type Task } from "../../../sdk/client/schemas.ts";
import type { Span } from "../../../sdk/client/traces.ts";
import type { Handoff } from "../../../sdk/context.ts";
import { DEADLINE_EXCEEDED } from "../../../shared/tasks/index.ts";
import { correctionOf } from "../../../shared/tools/index.ts";

/** One agent's part of a task: all its runs, up to the end or a handoff. It is replayed by itself. */
export interface Segment {
  task: Task;
  agent: string;
  handedOver: Handoff | null;
  runs: Span[];
  /** Its model calls, tool calls, steps, waits and child tasks, in order. */
  calls: Span[];
  /** Undefined if the agent's code did not get to choose it: the task is still open, say, or was canceled. */
  ending: Ending | undefined;
}

export type Ending =
  { answer: string; data?: unknown } | { handoff: string; note: string } | { error: string; message: string };

/** `spansUnder` gives the spans that have this parent. */
export function segmentsOf(spansUnder: (id: string) => Span[], task: Task): Segment[] {
  const segments: Segment[] = [];
  const answers: Handoff["answers"] = [];
  let handedOver: Handoff | null = null;
  let segment: Segment | undefined;

  for (const span of spansUnder(task.id)) {
    if (span.kind === "run") {
      if (!segment)
        segments.push((segment = { task, agent: span.agent, handedOver, runs: [], calls: [], ending: undefined }));
      segment.runs.push(span);
      segment.calls.push(...spansUnder(span.id));
      segment.ending = endingOf(span, task);
    } else if (segment && span.kind === "handoff") {
      const note = typeof span.input === "string" ? span.input : "";
      segment.ending = { handoff: span.name, note };
      handedOver = { from: segment.agent, note, answers: [...answers] };
      segment = undefined;
    } else if (["question", "sleep", "signal", "task"].includes(span.kind) || isReview(span)) {
      segment?.calls.push(span);
      if (span.kind === "question" && span.output != null) {
        answers.push({ question: Message.parse(span.input).text, answer: Message.parse(span.output) });
      }
    } else if (span.kind === "approval") answers.push(...correctionsIn(span));
  }
  return segments;
}

function correctionsIn({ input, output }: Span): { question: string; answer: Message }[] {
  const request = Approval.pick({ by: true, summary: true }).parse(input);
  const { state = "pending" } = Approval.pick({ state: true }).safeParse(output).data ?? {};
  const answer = correctionOf(request, state, output);
  return answer ? [{ question: request.summary, answer }] : [];
}

/** The decision on any other approval is in the span of its call. */
function isReview({ kind, input }: Span): boolean {
  return kind === "approval" && ApprovalTerms.safeParse(input).data?.allowedDecisions !== undefined;
}

function endingOf({ outcome, error }: Span, task: Task): Ending | undefined {
  if (outcome === "completed") return { answer: task.text ?? "", data: task.data };
  const isOwn = outcome === "failed" || outcome === "rejected" || outcome === "error";
  return isOwn && error && error.code !== DEADLINE_EXCEEDED.code
    ? { error: error.code, message: error.message }
    : undefined;
}
