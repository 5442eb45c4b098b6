import { z } from "zod";
import { Decision, isFinal, type Message } from "../../../sdk/client/schemas.ts";
import { checkMayDecide, decideApproval, wasDecidedSo } from "../../../shared/approvals/index.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import {
  attachWebhook,
  readApproval,
  readExchanges,
  readLogExtent,
  type ApprovalRow,
  type StoredTask,
} from "../../../shared/tasks/index.ts";
import type { Target } from "../../../shared/webhooks/index.ts";
import { refuseConfined } from "../access/confine.ts";
import { parse } from "../http/body.ts";
import type { Services } from "../services.ts";
import { findApproval } from "../tasks/find.ts";
import { answer } from "../tasks/send.ts";
import { findAgentTask, type Call } from "./call.ts";

const NamesApproval = z.object({ approvalId: z.string() });
const DecisionPart = Decision.extend(NamesApproval.shape).strict();

/** Gives a task an answer or a decision. Resolves with the event after which its consequences come. */
export async function continueTask(
  services: Services,
  call: Call,
  { taskId, contextId, input, webhook }: { taskId: string; contextId?: string; input: Message; webhook?: Target },
): Promise<number> {
  const task = await findAgentTask(services, call, taskId);
  if (contextId !== undefined && contextId !== task.contextId) {
    throw new Refusal("invalid_request", `Task ${taskId} is not in the context ${contextId}`);
  }
  const named = NamesApproval.safeParse(input.data).data;
  const approval = named && (await findTaskApproval(services, task, named.approvalId));
  if (approval) checkMayDecide(call.facts.caller, approval);
  if (webhook) refuseConfined(call.facts.caller, 'set "webhook"');
  // First, so that it hears what the message causes.
  if (webhook && !isFinal(task.state)) await attachWebhook(services.store, task, webhook);
  const { last } = await readLogExtent(services.db, task);
  if (approval) {
    await decide(services, call, approval, parse(DecisionPart, input.data));
    return last;
  }

  const isRepeat = async (): Promise<boolean> =>
    call.facts.agent.deduplicate !== false && wasGiven(services, task, input);
  if (await isRepeat()) return last;
  try {
    // Naming the question keeps a copy that races this one from answering the next.
    return await answer(services, task, input, task.waiting === "question" ? (task.shownWait ?? undefined) : undefined);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (await isRepeat()) return last;
    if (error.code !== "no_open_question" || task.waiting !== "approval") throw error;
    const example = JSON.stringify({ approvalId: task.shownWait, decision: "approve" });
    throw new Refusal(error.code, `${error.message}. Send a data part such as ${example}`);
  }
}

async function wasGiven({ db }: Services, task: StoredTask, input: Message): Promise<boolean> {
  const content = ({ messageId, text, data, files }: Message): string =>
    fingerprint(asStored({ messageId, text, data, files }));
  const turns = await readExchanges(db, task.tenant, [{ ...task, id: task.rootId }]);
  return turns.some((turn) => turn.messageId === input.messageId && content(turn) === content(input));
}

async function findTaskApproval({ db }: Services, task: StoredTask, id: string): Promise<ApprovalRow> {
  const approval = await readApproval(db, task.tenant, id);
  if (approval?.task?.rootId === task.rootId) return approval;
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
