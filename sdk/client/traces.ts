import { z } from "zod";
import { AgentInfo, Failure, Message, Task, Turn } from "./schemas.ts";

export const ModelMessage = z
  .object({
    role: z.string().meta({ description: "`system`, `user`, `assistant` or `tool`." }),
    text: z.string(),
    calls: z
      .array(z.object({ id: z.string().optional(), tool: z.string(), arguments: z.unknown() }))
      .optional()
      .meta({ description: "Arguments that were not a JSON object are a string." }),
  })
  .meta({ id: "ModelMessage" });
export type ModelMessage = z.infer<typeof ModelMessage>;

/** The `input` of a model's span. Its `output` is a `ModelMessage`. */
export const ModelInput = z.object({ messages: z.array(ModelMessage), tools: z.array(z.string()) });
export type ModelInput = z.infer<typeof ModelInput>;

const SpanKind = z.enum([
  "task",
  "queue",
  "run",
  "model",
  "tool",
  "step",
  "question",
  "approval",
  "sleep",
  "signal",
  "handoff",
  "webhook",
]);

export const RunEnd = z.enum([
  "completed",
  "failed",
  "canceled",
  "rejected",
  "paused",
  "handed-off",
  "error",
  "outage",
  "crashed",
  "released",
  "held",
]);
export type RunEnd = z.infer<typeof RunEnd>;

export const Span = z
  .object({
    id: z.string(),
    parentId: z.string().nullable().meta({
      description: "The run, for a model, tool or step. The parent task, for a task. Otherwise the task.",
    }),
    taskId: z.uuid(),
    agent: z.string(),
    kind: SpanKind,
    name: z.string().meta({
      description:
        "The agent (task, run, question), model, tool (tool, approval), step, sleep, signal, next agent (handoff) or event type " +
        "(webhook). For a queue span, what was waited for: `queue`, `context`, `scheduled` or `retry`.",
    }),
    startedAt: z.iso.datetime(),
    endedAt: z.iso.datetime().nullable().meta({ description: "Null while it goes on." }),
    error: Failure.optional(),
    cutOff: z
      .boolean()
      .optional()
      .meta({ description: "The call had no result: its run ended, or it needs approval." }),
    input: z.unknown().optional(),
    output: z.unknown().optional(),
    outcome: RunEnd.optional().meta({ description: "How a run ended." }),
    attempt: z.int().optional().meta({ description: "Of a run. A pause does not begin a new attempt." }),
    workerId: z.uuid().optional(),
    tokens: z
      .object({
        input: z.int(),
        output: z.int(),
        cached: z.int().optional(),
        cacheWrite: z.int().optional(),
        reasoning: z.int().optional(),
      })
      .optional()
      .meta({ description: "`cached` and `cacheWrite` are parts of `input`, and `reasoning` is a part of `output`." }),
    costUsd: z.number().nullable().optional().meta({ description: "Of a real model's reply. Null if it is unknown." }),
    leftOut: z
      .array(z.string())
      .optional()
      .meta({ description: "A sentence on each part of `input` that the model was not sent as it stands." }),
    firstTokenMs: z.number().optional(),
    review: z
      .object({
        editedArguments: z.unknown().optional(),
        comment: z.string().optional(),
        correction: Message.optional(),
      })
      .optional()
      .meta({ description: "What a person did to a tool call before it ran." }),
    usesContext: z
      .boolean()
      .optional()
      .meta({ description: "The step or the `foreign` model called a model, a tool or the like." }),
    foreign: z
      .boolean()
      .optional()
      .meta({ description: "This model or tool is the agent's own, and not the fleet's." }),
    reply: z
      .unknown()
      .optional()
      .meta({ description: "Of a `foreign` model: its whole reply or error, in a form that only a replay reads." }),
    call: z.string().optional().meta({ description: "Names a call to the store, alike in each run that makes it." }),
  })
  .meta({ id: "Span" });
export type Span = z.infer<typeof Span>;

export const TraceQuery = z.object({
  limit: z.coerce
    .number()
    .int()
    .min(1)
    .optional()
    .meta({ description: "The most tasks, parents first and then the oldest. Default: all." }),
});

export const Trace = z
  .object({
    version: z.literal(1),
    taskId: z.uuid(),
    traceId: z.string(),
    takenAt: z.iso.datetime().meta({ description: "Where the open spans have got to." }),
    tasks: z.array(Task).meta({ description: "The task and its descendants, parents first." }),
    truncated: z.boolean().optional().meta({ description: "The request's `limit` has left some tasks out." }),
    spans: z.array(Span).meta({ description: "Depth first, and siblings in order of time: a waterfall's rows." }),
    replay: z
      .object({
        requestedAt: z.iso.datetime(),
        timezone: z.string(),
        tenant: z.string(),
        history: z.array(Turn),
        agents: z.array(AgentInfo),
        retryOf: z.uuid().nullable(),
      })
      .meta({ description: "What else the agents saw, for `taskfleet replay`." }),
  })
  .meta({ id: "Trace" });
export type Trace = z.infer<typeof Trace>;
