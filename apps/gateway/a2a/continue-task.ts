import { z } from "zod";
import { Decision, isFinal, type Message, type Metadata } from "../../../sdk/client/schemas.ts";
import { checkMayDecide, decideApproval, wasDecidedSo, wasGiven } from "../../../shared/approvals/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import {
  attachWebhook,
  readApproval,
  readAsked,
  readLogExtent,
  type ApprovalRow,
  type StoredTask,
} from "../../../shared/tasks/index.ts";
import { RemoteConfirmation } from "../../../shared/tools/index.ts";
import type { Target } from "../../../shared/webhooks/index.ts";
import { refuseConfined } from "../access/confine.ts";
import { parse } from "../http/body.ts";
import type { Services } from "../services.ts";
import { findApproval } from "../tasks/find.ts";
import { answer } from "../tasks/send.ts";
import { findAgentTask, type Call } from "./call.ts";

const NamesApproval = z.object({ approvalId: z.string() });
const DecisionPart = Decision.extend(NamesApproval.shape).strict();
/** Anything but an id of ours is the client's own metadata. */
const NamesQuestion = z.object({ questionId: z.uuid() });

interface Continuation {
  taskId: string;
  contextId?: string;
  input: Message;
  metadata: Metadata;
  webhook?: Target;
}

/** Gives a task an answer or a decision. Resolves with the event after which its consequences come. */
export async function continueTask(
  services: Services,
  call: Call,
  { taskId, contextId, input, metadata, webhook }: Continuation,
): Promise<number> {
  const task = await findAgentTask(services, call, taskId);
  if (contextId !== undefined && contextId !== task.contextId) {
    throw new Refusal("invalid_request", `Task ${taskId} is not in the context ${contextId}`);
  }
  const named = NamesApproval.safeParse(input.data).data;
  const approval = named && (await findTaskApproval(services, task, named.approvalId, input));
  if (approval) checkMayDecide(call.facts.caller, approval);
  if (webhook) refuseConfined(call.facts.caller, 'set "webhook"');
  // First, so that it hears what the message causes.
  if (webhook && !isFinal(task.state)) await attachWebhook(services.store, task, webhook);
  if (approval) {
    const { last } = await readLogExtent(services.db, task);
    await decide(services, call, approval, parse(DecisionPart, input.data));
    return last;
  }

  const { caller: sender, agent } = call.facts;
  const questionId = NamesQuestion.safeParse(metadata).data?.questionId;
  try {
    return await answer(services, task, {
      message: input,
      sender,
      questionId,
      deduplicate: agent.deduplicate,
    });
  } catch (error) {
    if (!(error instanceof Refusal) || error.code !== "no_open_question" || task.waiting !== "approval") throw error;
    const example = JSON.stringify({ approvalId: task.shownWait, decision: "approve" });
    throw new Refusal(error.code, `${error.message}. Send a data part such as ${example}`);
  }
}

/** Undefined for a remote agent's confirmation. That is a question here, and its decision goes on as the answer. */
async function findTaskApproval(
  { db }: Services,
  task: StoredTask,
  id: string,
  input: Message,
): Promise<ApprovalRow | undefined> {
  const approval = await readApproval(db, task.tenant, id);
  if (approval?.task?.rootId === task.rootId) return approval;
  const [shown] = await readAsked(db, task.shownWait ? [task.shownWait] : []);
  const isRelayed =
    shown?.kind === "question" && RemoteConfirmation.safeParse(shown.request.data).data?.approvalId === id;
  if (isRelayed || (await wasGiven(db, task, input))) return undefined;
  throw new Refusal("invalid_request", `Task ${task.id} has no approval ${id}`);
}

async function decide(
  services: Services,
  { facts: { caller } }: Call,
  approval: ApprovalRow,
  { approvalId, ...decision }: z.infer<typeof DecisionPart>,
): Promise<void> {
  try {
    await decideApproval(services, approval, decision, caller);
  } catch (error) {
    const isDecided = error instanceof Refusal && error.code === "already_decided";
    if (!isDecided || !wasDecidedSo(await findApproval(services, caller, approvalId), decision, caller)) throw error;
  }
}
