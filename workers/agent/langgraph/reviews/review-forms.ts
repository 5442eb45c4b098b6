import { z } from "zod";
import type { AllowedDecision } from "../../../../sdk/client/schemas.ts";
import { asStored } from "../../../../shared/db/index.ts";

// The three forms in which an interrupt asks a person to review tool calls, and the answer that each one expects.

const Fields = z.record(z.string(), z.unknown());
export type Fields = z.infer<typeof Fields>;

export interface ReviewedCall {
  tool: string;
  arguments: Fields;
  summary: string;
  allowedDecisions: AllowedDecision[];
  /** What the review itself says that an edit must fit. */
  inputSchema?: Fields | undefined;
}

/** What became of one call. `message` is for the model. */
export type Ruling = { call: ReviewedCall } & (
  | { type: "approve" }
  | { type: "edit"; arguments: unknown }
  | { type: "reject"; message: string; hasComment: boolean }
  | { type: "resolve"; message: string }
);

export interface Review {
  calls: ReviewedCall[];
  /** What `interrupt()` is to return, given a ruling for each call. */
  answerOf(rulings: Ruling[]): unknown;
  /** Whether the data of an answer is already in that form. */
  isAnswer(data: unknown): boolean;
}

const Decision = z.enum(["approve", "edit", "reject", "respond"]);
const ours = (decision: z.infer<typeof Decision>): AllowedDecision => (decision === "respond" ? "resolve" : decision);

const Action = z.object({ name: z.string(), args: Fields, description: z.string().optional() });
const Batched = z.object({
  actionRequests: z.array(Action).min(1),
  reviewConfigs: z.array(
    z.object({ actionName: z.string(), allowedDecisions: z.array(Decision), argsSchema: Fields.optional() }),
  ),
});
const PerCall = Action.extend({ type: z.literal("tool_approval") });
const Choice = z.object({ properties: z.object({ type: z.object({ const: Decision }) }) });
const Choices = z.union([
  z.object({ oneOf: z.array(Choice) }).transform(({ oneOf }) => oneOf),
  z.object({ anyOf: z.array(Choice) }).transform(({ anyOf }) => anyOf),
  Choice.transform((only) => [only]),
]);
const Allows = z.boolean().default(false);
const HumanInterrupt = z.object({
  action_request: z.object({ action: z.string(), args: Fields.default({}) }),
  config: z.object({ allow_accept: Allows, allow_edit: Allows, allow_ignore: Allows, allow_respond: Allows }),
  description: z.string().nullish(),
});
const HumanInterrupts = z.union([z.array(HumanInterrupt).min(1), HumanInterrupt.transform((only) => [only])]);
const Decided = z.object({ type: Decision });

/** Undefined if the interrupt is a plain question. `responseSchema` is the JSON Schema of its answer, if it has one. */
export function reviewIn(value: unknown, responseSchema?: unknown): Review | undefined {
  return batchedIn(value) ?? perCallIn(value, responseSchema) ?? humanInterruptsIn(value);
}

/** `humanInTheLoopMiddleware` by default: one interrupt for all the calls of a message. */
function batchedIn(value: unknown): Review | undefined {
  const { actionRequests, reviewConfigs } = Batched.safeParse(value).data ?? {};
  if (!actionRequests) return undefined;
  return {
    calls: actionRequests.map((action) => {
      const config = reviewConfigs?.find(({ actionName }) => actionName === action.name);
      return { ...callOf(action, config?.allowedDecisions), inputSchema: config?.argsSchema };
    }),
    answerOf: (rulings) => ({ decisions: rulings.map((ruling) => decisionOf(ruling, "editedAction")) }),
    isAnswer: (data) => z.object({ decisions: z.array(Decided).length(actionRequests.length) }).safeParse(data).success,
  };
}

/** The same with `interruptMode: "per_call"`, where only the schema of the answer says which decisions are allowed. */
function perCallIn(value: unknown, responseSchema: unknown): Review | undefined {
  const action = PerCall.safeParse(value).data;
  if (!action) return undefined;
  const allowed = Choices.safeParse(responseSchema).data?.map(({ properties }) => properties.type.const);
  return {
    calls: [callOf(action, allowed)],
    answerOf: ([ruling]) => ruling && decisionOf(ruling, "edited_action"),
    isAnswer: (data) => Decided.safeParse(data).success,
  };
}

function callOf({ name, args, description }: z.infer<typeof Action>, allowed = Decision.options): ReviewedCall {
  // The default description ends with the arguments, which every client shows already.
  const summary = description?.replace(`\n\nTool: ${name}\nArgs: ${JSON.stringify(args, null, 2)}`, () => `: ${name}`);
  return {
    tool: name,
    arguments: Fields.parse(asStored(args)),
    summary: summary || `Call ${name}`,
    allowedDecisions: [...new Set(allowed)].map(ours),
  };
}

function decisionOf(ruling: Ruling, editField: string): Fields {
  if (ruling.type === "approve") return { type: "approve" };
  if (ruling.type === "edit") return { type: "edit", [editField]: { name: ruling.call.tool, args: ruling.arguments } };
  return { type: ruling.type === "reject" ? "reject" : "respond", message: ruling.message };
}

/** LangGraph's older form, which Agent Inbox reads. Its answer is a list, also to a request that is not. */
function humanInterruptsIn(value: unknown): Review | undefined {
  const requests = HumanInterrupts.safeParse(value).data;
  if (!requests?.every(({ config }) => Object.values(config).includes(true))) return undefined;
  return {
    calls: requests.map(({ action_request: { action, args }, config, description }) => {
      const allows = {
        approve: config.allow_accept,
        edit: config.allow_edit,
        reject: config.allow_ignore || config.allow_respond,
        respond: config.allow_respond,
      };
      const allowed = Decision.options.filter((decision) => allows[decision]);
      return callOf({ name: action, args, description: description ?? undefined }, allowed);
    }),
    answerOf: (rulings) =>
      rulings.map((ruling, place) => humanResponseOf(ruling, requests[place]?.config.allow_ignore)),
    isAnswer: (data) => data !== undefined,
  };
}

function humanResponseOf(ruling: Ruling, mayIgnore = false): Fields {
  const { tool: action, arguments: args, allowedDecisions } = ruling.call;
  if (ruling.type === "approve") return { type: "accept", args: { action, args } };
  if (ruling.type === "edit") return { type: "edit", args: { action, args: ruling.arguments } };
  // Only a response has words, so a refusal with a comment is one, where that is allowed.
  const isIgnored =
    ruling.type === "reject" && mayIgnore && !(ruling.hasComment && allowedDecisions.includes("resolve"));
  return isIgnored ? { type: "ignore", args: null } : { type: "response", args: ruling.message };
}
