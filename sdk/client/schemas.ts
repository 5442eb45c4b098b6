import { z } from "zod";

export const finalStates = ["completed", "failed", "canceled", "rejected"] as const;
export const TaskState = z.enum(["submitted", "working", "input-required", ...finalStates]);
export type TaskState = z.infer<typeof TaskState>;
export type FinalState = (typeof finalStates)[number];

export function isFinal(state: TaskState): state is FinalState {
  return finalStates.some((final) => final === state);
}

/** Whether a task has ended or asks: nothing more will happen to it unless somebody acts. */
export function isSettled(state: TaskState): boolean {
  return state === "input-required" || isFinal(state);
}

export const WaitReason = z.enum([
  "queue",
  "no-worker",
  "context",
  "retry",
  "children",
  "question",
  "approval",
  "incompatible",
  "sleep",
  "signal",
  "scheduled",
  "limit",
]);
export type WaitReason = z.infer<typeof WaitReason>;

export const Metadata = z.record(z.string(), z.unknown());
export type Metadata = z.infer<typeof Metadata>;

const BASE64_PIECE = 64 * 1024;

/** Zod's own check decodes a whole file at once, which is several times slower. */
function isBase64(text: string): boolean {
  try {
    for (let at = 0; at < text.length; at += BASE64_PIECE) {
      const piece = text.slice(at, at + BASE64_PIECE);
      const padding = at + BASE64_PIECE < text.length ? 0 : piece.length - piece.replace(/==?$/, "").length;
      // `atob` passes over white space, which shows in the length.
      if (atob(piece).length !== (piece.length / 4) * 3 - padding) return false;
    }
    return true;
  } catch {
    return false;
  }
}

/** Browsers give base64 as a `data:` URL, and command-line tools wrap it in lines. */
export const Base64 = z
  .string()
  .overwrite((text) => text.replace(/^data:[^,]*;base64,/i, ""))
  .overwrite((text) => (text.includes("\n") || text.includes("\r") ? text.replaceAll(/[\r\n][ \t]*/g, "") : text))
  .refine(isBase64, "Invalid base64-encoded string")
  .meta({ format: "base64" });

export const FileContent = z
  .object({
    name: z.string().optional(),
    mediaType: z.string().optional(),
    bytes: Base64.optional(),
    url: z.string().optional(),
  })
  .meta({ id: "File", description: "Holds either `bytes` or `url`." });
export type FileContent = z.infer<typeof FileContent>;

/** What a caller says to a task: its request, or an answer to a question. */
export const Message = z
  .object({
    text: z.string(),
    data: z.unknown().optional(),
    files: z.array(FileContent).optional(),
    messageId: z.string().optional().meta({ description: "The id that an A2A client gave the message." }),
  })
  .meta({ id: "Message" });
export type Message = z.infer<typeof Message>;

export const Artifact = z
  .object({
    name: z.string(),
    description: z.string().optional(),
    text: z.string().optional(),
    data: z.unknown().optional(),
    file: FileContent.optional(),
    asMessage: z
      .boolean()
      .optional()
      .meta({ description: "A blocking A2A send gets this as a message, not the task." }),
  })
  .meta({ id: "Artifact" });
export type Artifact = z.infer<typeof Artifact>;

export const Usage = z
  .object({
    modelCalls: z.int(),
    toolCalls: z.int(),
    inputTokens: z.int(),
    outputTokens: z.int(),
    // The defaults are for a gateway or a trace file of 0.1.0, which has neither field.
    cachedTokens: z.int().default(0).meta({ description: "The input tokens that were read from a provider's cache." }),
    savedTokens: z.int().meta({ description: "An estimate of the input tokens that compression saved." }),
    costUsd: z
      .number()
      .nullable()
      .default(null)
      .meta({ description: "What the model calls cost, in US dollars. Null if the cost of any is unknown." }),
  })
  .meta({ id: "Usage", description: "Counts the task and its descendants." });
export type Usage = z.infer<typeof Usage>;

export const Failure = z.object({ code: z.string(), message: z.string() }).meta({ id: "Failure" });
export type Failure = z.infer<typeof Failure>;

export const ErrorReply = z.object({ error: Failure }).meta({ id: "Error" });

export const Actor = z
  .object({
    kind: z.enum(["person", "key", "token", "schedule", "local"]),
    id: z.string().nullable().meta({ description: "A person's subject, or the id of the key or of a token's key." }),
    name: z.string().meta({ description: "For people to read." }),
  })
  .meta({ id: "Actor" });
export type Actor = z.infer<typeof Actor>;

export const Confirmation = z
  .object({
    id: z.uuid().meta({ description: "Names it in a reply, as `questionId`, and in a decision, as an approval." }),
    tool: z.string(),
    summary: z.string(),
    arguments: z.unknown(),
    editable: z.array(z.string()).meta({ description: "The fields that a decision may change." }),
  })
  .meta({ id: "Confirmation", description: "A call that waits for the yes of the task's caller." });
export type Confirmation = z.infer<typeof Confirmation>;

export const Task = z
  .object({
    id: z.uuid(),
    contextId: z.string(),
    parentId: z.uuid().nullable(),
    // The defaults are for a gateway or a trace file of 0.1.0.
    retryOf: z.uuid().nullable().default(null).meta({ description: "The failed task that this one goes on from." }),
    retriedAs: z.uuid().nullable().default(null).meta({ description: "The task that goes on from this one." }),
    sentBy: Actor.nullable().default(null).meta({ description: "A child has its root's. Null if 0.1.0 stored it." }),
    agent: z.string(),
    agentVersion: z.string().nullable().meta({ description: "Of the code that last ran the task." }),
    state: TaskState,
    waiting: z
      .object({
        reason: WaitReason,
        since: z.iso.datetime(),
        name: z.string().optional().meta({ description: "Of the sleep, the signal, or the tool at its limit." }),
        until: z.iso.datetime().optional().meta({ description: "When it wakes, starts, or gives up on the signal." }),
        items: z
          .object({ total: z.int(), ended: z.int(), failed: z.int() })
          .optional()
          .meta({ description: "Of its open maps. `failed` are those that have ended without completing." }),
      })
      .nullable(),
    input: Message,
    metadata: Metadata,
    text: z.string().nullable().meta({ description: "The answer, or the open question." }),
    data: z.unknown().optional().meta({ description: "The result, once an agent with `returns` has completed it." }),
    questionId: z
      .uuid()
      .nullable()
      .meta({ description: "Of that question. An answer that names it can reach no other." }),
    confirmation: Confirmation.optional().meta({ description: "Present while that question is a confirmation." }),
    artifacts: z.array(Artifact),
    error: Failure.nullable().meta({ description: "Why the task failed, or why it is being tried again." }),
    attempts: z.int(),
    traceId: z.string(),
    usage: Usage,
    createdAt: z.iso.datetime(),
    updatedAt: z.iso.datetime(),
  })
  .meta({ id: "Task" });
export type Task = z.infer<typeof Task>;

export const Signal = z
  .object({
    id: z.uuid(),
    name: z.string(),
    state: z.enum(["pending", "taken", "expired"]),
    takenBy: z.uuid().nullable().meta({ description: "The task whose wait has taken it." }),
    createdAt: z.iso.datetime(),
    expiresAt: z.iso.datetime().meta({ description: "No wait that begins after this can take it." }),
  })
  .meta({ id: "Signal" });
export type Signal = z.infer<typeof Signal>;

export const ApprovalState = z.enum(["pending", "approved", "rejected", "resolved", "expired", "canceled"]);
export type ApprovalState = z.infer<typeof ApprovalState>;

export const ApprovalKind = z.enum(["call", "outcome"]).meta({
  description: "`call`: may this call run? `outcome`: an outside call was cut off; did it take effect?",
});
export type ApprovalKind = z.infer<typeof ApprovalKind>;

const JsonSchema = z.record(z.string(), z.unknown());

/** `edit` is `approve` with other `arguments`. */
export const AllowedDecision = z.enum(["approve", "edit", "reject", "resolve"]);
export type AllowedDecision = z.infer<typeof AllowedDecision>;

/** Who decides an approval: those who hold a role, or whoever may answer its task's questions. */
export const ApprovalBy = z.union([z.literal("caller"), z.object({ role: z.string() })]);
export type ApprovalBy = z.infer<typeof ApprovalBy>;

export function roleOf(by: ApprovalBy | undefined): string | undefined {
  return typeof by === "object" ? by.role : undefined;
}

/** What an approval says of the ways to decide it, if its kind and its tool's name do not say all. */
export const ApprovalTerms = z.object({
  allowedDecisions: z.array(AllowedDecision).optional().meta({
    description:
      "Default: all but `resolve` for a call, and all but `edit` for an outcome. `edit` is `approve` with other `arguments`.",
  }),
  inputSchema: JsonSchema.optional().meta({
    description: "What edited arguments must fit. Default: the schema of the fleet's tool of this name.",
  }),
  by: ApprovalBy.optional().meta({ description: "Who decides. Default: anybody with the scope `approve`." }),
  editable: z.array(z.string()).optional().meta({ description: "The fields that an edit may change. Default: all." }),
  remindAfterMs: z.number().optional().meta({ description: "How long after its creation a reminder is posted." }),
});
export type ApprovalTerms = z.infer<typeof ApprovalTerms>;

export function allowedDecisionsOf({
  kind,
  allowedDecisions,
  editable,
}: { kind: ApprovalKind } & ApprovalTerms): AllowedDecision[] {
  const allowed =
    allowedDecisions ?? (kind === "call" ? ["approve", "edit", "reject"] : ["approve", "reject", "resolve"]);
  // A review that allows only an edit keeps it, since an edit that changes nothing is then the one way to say yes.
  return editable?.length === 0 && allowed.includes("approve") ? allowed.filter((each) => each !== "edit") : allowed;
}

export const Approval = z
  .object({
    id: z.uuid(),
    taskId: z.uuid().nullable().meta({ description: "Null when an MCP client called the tool directly." }),
    kind: ApprovalKind,
    tool: z.string(),
    arguments: z.unknown().meta({ description: "As the caller gave them." }),
    editedArguments: z.unknown().optional(),
    summary: z.string(),
    ...ApprovalTerms.shape,
    state: ApprovalState,
    comment: z.string().nullable(),
    createdAt: z.iso.datetime(),
    expiresAt: z.iso.datetime().nullable(),
    decidedAt: z.iso.datetime().nullable(),
    decidedBy: z.string().nullable().meta({ description: "From the credential: a person's subject or a key's name." }),
    // The default is for a gateway of 0.1.0.
    decider: Actor.nullable().default(null).meta({ description: "Null if the fleet settled it, or 0.1.0 did." }),
    onBehalfOf: z.string().nullable().meta({ description: "Whom the key said that it acted for. It is not verified." }),
    mayDecide: z
      .boolean()
      .optional()
      .meta({ description: "Whether it is pending and this caller may decide it. A webhook's body has none." }),
  })
  .meta({ id: "Approval" });
export type Approval = z.infer<typeof Approval>;

/** Who decided, in words. A name alone would let a key pass for a person. */
export function deciderOf({ decider, decidedBy }: Pick<Approval, "decider" | "decidedBy">): string | null {
  if (decider?.kind === "person") return decider.name === decider.id ? decider.name : `${decider.name} (${decider.id})`;
  if (decider?.kind === "token") return `a browser token of ${decider.name}`;
  return decider?.kind === "key" ? `the key ${decider.name}` : decidedBy;
}

export const Decision = z
  .object({
    decision: z.enum(["approve", "reject", "resolve"]),
    arguments: z.record(z.string(), z.unknown()).optional().meta({ description: "With `approve`: run these instead." }),
    result: z.unknown().optional().meta({ description: "With `resolve`: what the call returned, or is taken to." }),
    comment: z.string().optional(),
    onBehalfOf: z.string().optional().meta({ description: "Only from a key: a note of whom it says it acts for." }),
  })
  .meta({ id: "Decision" });
export type Decision = z.infer<typeof Decision>;

/** One entry of a context's transcript. */
export const Turn = Message.extend({
  taskId: z.uuid(),
  role: z.enum(["user", "agent"]),
  kind: z.enum(["request", "question", "answer", "reply"]),
  agent: z.string(),
  state: TaskState.optional().meta({ description: "On a reply: how the task ended." }),
  errorCode: z.string().optional().meta({ description: "On a reply: the code of the task's error, if it has one." }),
  confirmationId: z.uuid().optional().meta({ description: "On a confirmation's question, and on its answer." }),
  createdAt: z.iso.datetime(),
}).meta({ id: "Turn" });
export type Turn = z.infer<typeof Turn>;

export const AgentInfo = z
  .object({
    name: z.string(),
    version: z.string(),
    description: z.string(),
    examples: z.array(z.string()),
    tags: z.array(z.string()),
    tools: z.array(z.string()),
    routable: z.boolean(),
    deduplicate: z.boolean().optional(),
    forUsers: z.boolean().optional().meta({ description: "People who have signed in and have no scope may use it." }),
    accepts: JsonSchema.optional().meta({ description: "The JSON Schema of a request's `data`." }),
    needsData: z.boolean().optional().meta({ description: "A request with no `data` is refused." }),
    returns: JsonSchema.optional().meta({ description: "The JSON Schema of a completed task's `data`." }),
  })
  .meta({ id: "Agent" });
export type AgentInfo = z.infer<typeof AgentInfo>;

export const AgentStatus = AgentInfo.extend({
  paused: z.boolean().meta({ description: "A paused agent accepts tasks, and starts no run." }),
}).meta({ id: "AgentStatus" });
export type AgentStatus = z.infer<typeof AgentStatus>;

export const ToolKind = z.enum(["read", "write", "external"]);
export type ToolKind = z.infer<typeof ToolKind>;

export const ToolInfo = z
  .object({
    name: z.string(),
    description: z.string(),
    kind: ToolKind,
    inputSchema: JsonSchema,
    outputSchema: JsonSchema,
  })
  .meta({ id: "Tool" });
export type ToolInfo = z.infer<typeof ToolInfo>;

export const WorkerInfo = z
  .object({
    id: z.uuid(),
    host: z.string(),
    pid: z.int(),
    agents: z.array(z.string()),
    concurrency: z.int(),
    running: z.int(),
    startedAt: z.iso.datetime(),
  })
  .meta({ id: "Worker" });
export type WorkerInfo = z.infer<typeof WorkerInfo>;
