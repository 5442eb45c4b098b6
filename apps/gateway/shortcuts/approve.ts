import { z } from "zod";
import { Identifier } from "../../../sdk/client/requests.ts";
import { Decision } from "../../../sdk/client/schemas.ts";
import { decideApproval, mayDecide } from "../../../shared/approvals/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import { isConfined, type Caller } from "../../../shared/keys/index.ts";
import { listPendingInContext, type ApprovalRow } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { body, errors, json, type Api } from "../api/describe-route.ts";
import { jsonBody } from "../http/body.ts";
import { HttpError } from "../errors.ts";
import { untilClosed } from "../http/request.ts";
import type { Services } from "../services.ts";
import { findTask, maySeeTree } from "../tasks/find.ts";
import { followFrom } from "../tasks/send.ts";
import { settle } from "../tasks/settle.ts";
import { chatReply, ChatReply } from "./chat.ts";
import { ShortcutRequest } from "./deliver.ts";

// Strict, so that an edit under a misspelt name cannot approve the original arguments.
const Request = z
  .strictObject({
    thread_id: Identifier,
    approved: z.boolean(),
    arguments: Decision.shape.arguments.nullable(),
    comment: Decision.shape.comment.nullable(),
    metadata: ShortcutRequest.shape.metadata.meta({ description: "Has no effect: a task keeps its own." }),
    task_id: z.string().nullish().meta({ description: "Chooses among the thread's tasks, if several wait." }),
    approval_id: z.uuid().nullish().meta({ description: "Only this one, so that a repeat cannot decide the next." }),
  })
  .meta({ example: { thread_id: "report-7", approved: true } });

const Reply = ChatReply.partial().required({ thread_id: true, task_id: true, state: true });

export function addApproveShortcut(api: Api, services: Services): void {
  api.openapi(
    {
      method: "post",
      path: "/api/hitl/approve",
      tags: ["Shortcuts"],
      summary: "Decide a thread's one pending approval or confirmation, and wait",
      description: "Replies as `/api/chat` does. A key without the scope `tasks` gets only the ids and the state.",
      middleware: [allow("approve", "tasks", "user"), jsonBody],
      request: { body: body(Request) },
      responses: { 200: json(Reply, "The task has ended or asks again"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const { approved, arguments: edited, comment, ...which } = c.req.valid("json");
      const approval = await onlyPending(services, caller, which);
      const before = await findTask(services, caller, approval.task?.rootId ?? "");
      const details = { arguments: edited ?? undefined, comment: comment ?? undefined };
      const signal = untilClosed(c);
      await decideApproval(services, approval, { decision: approved ? "approve" : "reject", ...details }, caller);

      const task = await settle(services, await followFrom(services, caller, before.id, before.lastEvent, signal));
      const standing = { thread_id: task.contextId, task_id: task.id, state: task.state };
      return c.json(
        caller.rights.includes("tasks") || isConfined(caller) ? await chatReply(services, caller, task) : standing,
        200,
      );
    },
  );
}

async function onlyPending(
  services: Services,
  caller: Caller,
  {
    thread_id: contextId,
    task_id: taskId,
    approval_id: named,
  }: Pick<z.infer<typeof Request>, "thread_id" | "task_id" | "approval_id">,
): Promise<ApprovalRow> {
  const inThread = await listPendingInContext(services.db, caller.tenant, contextId);
  const chosen = inThread
    .filter(({ task }) => !taskId || task?.id === taskId || task?.rootId === taskId)
    .filter(({ id }) => !named || id === named);
  const isVisible = await Promise.all(chosen.map(({ task }) => maySeeTree(services, caller, task?.rootId)));
  const pending = chosen.filter((_approval, place) => isVisible[place]);
  // A confirmation and an approval may be pending together, each for somebody else. If none is theirs, they are told why.
  const [first = pending[0], ...others] = pending.filter((approval) => mayDecide(caller, approval));
  if (!first) throw new Refusal("not_found", `The thread ${JSON.stringify(contextId)} has no pending approval`);
  if (others.length === 0) return first;
  const ids = [first, ...others].map(({ id }) => id).join(", ");
  throw new HttpError("several_approvals", `Several approvals are pending. Decide each at /api/approvals/:id: ${ids}`);
}
