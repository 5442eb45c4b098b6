import { causeOf, describeIssues } from "../../../shared/errors.ts";
import { unpack } from "../../../shared/large-values/index.ts";
import { APPROVAL_EXPIRY_MS, spendReview, type CallApproval } from "../../../shared/tasks/index.ts";
import {
  callTerms,
  correctionOf,
  describeFixed,
  fixedFieldsChanged,
  isConfirmation,
  type CallReply,
} from "../../../shared/tools/index.ts";
import { diverged, failed, termsOf, type Admitted, type Call, type Failed, type ToolHost } from "../call.ts";
import { watchStrays } from "../strays.ts";

/** Every call passes here before it runs. It is admitted, or answered. */
export async function admit(host: ToolHost, call: Call, approval: CallApproval | null): Promise<Admitted | CallReply> {
  const { tool } = call;
  const code = typeof tool.approval === "object" ? "approval rule" : "argument check";
  const broken = (error: unknown): CallReply =>
    failed("tool_error", `The ${code} of ${tool.name} failed, so it was not run: ${causeOf(error)}`);
  const review = approval ? undefined : await reviewOf(host, call);
  if (review && review !== "spent") return refusedEdit(call, review.changed, termsOf(call).editable);
  const isApproved = review === "spent";
  // A caller's correction may be long, or have files.
  const asked = approval && { ...approval, verdict: await unpack(host.db, approval.verdict) };
  const strays = watchStrays(host, call);
  let verdict: Admitted | CallReply;
  try {
    verdict = strays.run(() => (asked ? afterAsking(call, asked) : beforeAsking(call, isApproved)));
  } catch (error) {
    verdict = broken(error);
  }
  const stray = await strays.end();
  return stray ? broken(stray.error) : verdict;
}

/** Whether a person has approved just this call in a graph's review. The worker's word for that is not taken. */
async function reviewOf({ db }: ToolHost, call: Call): ReturnType<typeof spendReview> {
  const { tool, scope, key, fingerprint, run } = call;
  if (!tool.approval || !run?.reviews?.length) return undefined;
  const withinMs = (tool.approval === true ? undefined : tool.approval.expiresInMs) ?? APPROVAL_EXPIRY_MS;
  const { task, lease, reviews } = run;
  return spendReview(db, { scope, key, fingerprint, taskId: task.id, lease, reviews, withinMs, terms: termsOf(call) });
}

function refusedEdit({ tool }: Call, changed: string[], editable: string[] | undefined): Failed {
  const message = `A person's edit was refused, so nothing was run: ${describeFixed(tool.name, changed, editable)}`;
  return { ...failed("invalid_arguments", message), recorded: true };
}

function beforeAsking(call: Call, isApproved: boolean): Admitted | CallReply {
  const { tool, caller, key, fingerprint } = call;
  const { data: input, error } = tool.input.safeParse(call.arguments);
  if (error) return failed("invalid_arguments", `Invalid arguments for ${tool.name}: ${describeIssues(error)}`);
  const rule = tool.approval === true ? {} : tool.approval;
  if (!rule || isApproved || (rule.when && !rule.when(input, caller))) return admitted(call, input, {});
  // The client of a direct call may well be a model, which would confirm its own call.
  if (!call.run && isConfirmation(termsOf(call))) {
    const message = `${tool.name} was not run: it needs the confirmation of a task's caller, and a direct call has none. Ask an agent that has this tool`;
    return failed("confirmation_required", message);
  }

  const summary: unknown = rule.summary?.(input, caller) ?? `Call ${tool.name}`;
  if (typeof summary !== "string") throw new Error("An approval's summary must be a string");
  const { inputSchema } = call.adopted?.approval ?? {};
  const terms = { inputSchema, ...callTerms(termsOf(call)) };
  const request = { kind: "call" as const, tool: tool.name, arguments: call.arguments, summary, ...terms };
  return { status: "approval", key, fingerprint, request, expiresInMs: rule.expiresInMs ?? APPROVAL_EXPIRY_MS };
}

function admitted({ tool }: Call, input: Admitted["input"], review: Admitted["review"]): Admitted {
  // The promise of an async `when` must not pass for a yes.
  const idempotent: unknown = typeof tool.idempotent === "object" ? tool.idempotent.when(input) : tool.idempotent;
  return { input, review, idempotent: Boolean(idempotent) && !(idempotent instanceof Promise) };
}

function afterAsking(call: Call, { id, fingerprint, request, state, verdict }: CallApproval): Admitted | CallReply {
  const { tool, key } = call;
  if (fingerprint !== call.fingerprint) return diverged(call);
  if (state === "pending") return { status: "approval", key, fingerprint, request, expiresInMs: null, approvalId: id };

  const review = { editedArguments: verdict?.arguments, comment: verdict?.comment };
  if (state !== "approved") {
    const correction = correctionOf(request, state, verdict);
    const refusal = correction ? "The user did not confirm this call" : "A person refused this call";
    const why = state === "expired" ? "Nobody approved this call in time" : refusal;
    return { ...failed("rejected", `${why}, so ${tool.name} was not run`), recorded: true, ...review, correction };
  }
  // The gateway went by the terms that the approval was asked under. A deploy may have made the rule stricter since.
  for (const { editable } of [request, callTerms(termsOf(call))]) {
    const changed = fixedFieldsChanged({ arguments: call.arguments, editable }, review.editedArguments);
    if (changed.length > 0) return { ...refusedEdit(call, changed, editable), comment: review.comment };
  }
  const { data: input, error } = tool.input.safeParse(review.editedArguments ?? call.arguments);
  if (!error) return admitted(call, input, review);
  if (review.editedArguments !== undefined || !call.run) {
    const message = `The arguments as approved are invalid, so ${tool.name} was not run: ${describeIssues(error)}`;
    return { ...failed("invalid_arguments", message), recorded: true, ...review };
  }
  const message = `The approved arguments no longer fit ${tool.name}: ${describeIssues(error)}`;
  return { status: "halt", code: "incompatible_checkpoint", message };
}
