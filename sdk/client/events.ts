import { z } from "zod";
import { ApprovalKind, ApprovalTerms, Artifact, Confirmation, Failure, TaskState, Usage } from "./schemas.ts";

const origin = z.object({ taskId: z.uuid(), agent: z.string() });

/** The `data` of each type of event. */
export const eventData = {
  status: origin.extend({
    state: TaskState,
    text: z.string().optional(),
    /** The open question or approval that `text` describes, and the data of a question or of a descendant's result. */
    questionId: z.uuid().optional(),
    approvalId: z.uuid().optional(),
    /** A confirmation takes a reply or a decision, and so has both of those ids too. */
    confirmation: Confirmation.optional(),
    data: z.unknown().optional(),
    error: Failure.optional(),
  }),
  thought: origin.extend({ text: z.string() }),
  /** What a graph gave to `config.writer`. */
  progress: origin.extend({ data: z.unknown() }),
  delegate: origin.extend({ to: z.string(), childId: z.uuid(), text: z.string() }),
  handoff: origin.extend({ to: z.string(), note: z.string() }),
  tool_start: origin.extend({ callId: z.string(), tool: z.string(), arguments: z.unknown() }),
  tool_end: origin.extend({
    callId: z.string(),
    tool: z.string(),
    ok: z.boolean(),
    durationMs: z.number(),
    output: z.unknown().optional(),
    error: Failure.optional(),
  }),
  hitl_request: origin.extend({
    approvalId: z.uuid(),
    kind: ApprovalKind,
    tool: z.string(),
    arguments: z.unknown(),
    summary: z.string(),
    ...ApprovalTerms.shape,
  }),
  /** `offset` counts UTF-16 code units, as `String.length` does. Zero starts the answer afresh. */
  token: origin.extend({ offset: z.int(), text: z.string() }),
  artifact: origin.extend({ artifact: Artifact }),
  done: origin.extend({
    state: TaskState,
    text: z.string().nullable(),
    data: z.unknown().optional(),
    usage: Usage,
    error: Failure.optional(),
    attempts: z.int(),
    agentVersion: z.string().nullable(),
    endedAt: z.iso.datetime(),
  }),
};

export type EventType = keyof typeof eventData;
export type EventData<Type extends EventType> = z.infer<(typeof eventData)[Type]>;

/** An event of a task tree. `id` is its number in the tree's log, from 1. */
export type TaskEvent = { [Type in EventType]: { id: number; type: Type; data: EventData<Type> } }[EventType];
