import { Answer, NewTask, pageOf, TaskQuery } from "../../../sdk/client/requests.ts";
import { isSettled, Task } from "../../../sdk/client/schemas.ts";
import { utc } from "../../../shared/db/index.ts";
import { actorOf } from "../../../shared/keys/index.ts";
import { readTraceparent } from "../../../shared/observability/index.ts";
import { listTasks, publicTask, retryRef, retryTask } from "../../../shared/tasks/index.ts";
import { readTaskWebhooks, taskTarget } from "../../../shared/webhooks/index.ts";
import { allow } from "../access/allow.ts";
import { jsonBodyWithFiles } from "../http/body.ts";
import { replyJson } from "../http/json-pieces.ts";
import { untilClosed } from "../http/request.ts";
import type { Services } from "../services.ts";
import { filterFor, metadataIn } from "../tasks/filter.ts";
import { branchPointOf, findAllowedAgent, findTask, findTaskRow } from "../tasks/find.ts";
import { answer, cancel, followFrom, submit, submitAndFollow } from "../tasks/send.ts";
import { settle } from "../tasks/settle.ts";
import { body, errors, IdempotencyHeader, idParam, json, type Api } from "./describe-route.ts";

const tags = ["Tasks"];
const sendReplies = {
  200: json(Task, "With `wait`: the task has ended or asks"),
  202: json(Task, "The message is stored"),
  ...errors,
};

export function addTaskRoutes(api: Api, services: Services): void {
  api.openapi(
    {
      method: "post",
      path: "/api/tasks",
      tags,
      summary: "Submit a task",
      middleware: [allow("tasks", "browser", "user"), jsonBodyWithFiles],
      request: { headers: IdempotencyHeader, body: body(NewTask) },
      responses: sendReplies,
    },
    async (c) => {
      const { caller } = c.var;
      const { agent, contextId, metadata, webhook, wait, fromCheckpoint, startAt, ...input } = c.req.valid("json");
      const branch = await branchPointOf(services, caller, { fromCheckpoint, agent });
      const request = {
        agent: (await findAllowedAgent(services, caller, agent ?? branch?.agent)).name,
        input,
        metadata: { ...branch?.metadata, ...metadata },
        contextId,
        branch,
        startAt: startAt && utc(startAt),
        webhook: webhook && taskTarget(webhook),
        idempotencyKey: c.req.valid("header")["idempotency-key"],
        ...readTraceparent(c.req.header("traceparent")),
      };
      if (!wait) return replyJson(c, publicTask(await submit(services, caller, request)), 202);
      const task = await settle(services, await submitAndFollow(services, caller, request, untilClosed(c)));
      return replyJson(c, publicTask(task), isSettled(task.state) ? 200 : 202);
    },
  );

  api.openapi(
    {
      method: "get",
      path: "/api/tasks",
      tags,
      summary: "List tasks, newest first",
      description:
        "Also filters by `metadata.<key>=<value>`. Files come without their `bytes`, which a task's own route has.",
      middleware: allow("tasks", "user"),
      request: { query: TaskQuery },
      responses: { 200: json(pageOf(Task), "A page of tasks"), ...errors },
    },
    async (c) => {
      const { limit, cursor, ...filters } = c.req.valid("query");
      const filter = filterFor(services, c.var.caller, filters, metadataIn(c.req.query(), TaskQuery.shape));
      const { items, nextCursor } = await listTasks(services.db, filter, { by: "createdAt", limit, cursor });
      return replyJson(c, { items: items.map(publicTask), nextCursor }, 200);
    },
  );

  api.openapi(
    {
      method: "get",
      path: "/api/tasks/{id}",
      tags,
      summary: "Get a task",
      middleware: allow("tasks", "browser", "user"),
      request: { params: idParam },
      responses: { 200: json(Task, "The task"), ...errors },
    },
    async (c) => replyJson(c, publicTask(await findTask(services, c.var.caller, c.req.valid("param").id)), 200),
  );

  api.openapi(
    {
      method: "post",
      path: "/api/tasks/{id}/messages",
      tags,
      summary: "Answer a question, or confirm or correct a call",
      middleware: [allow("tasks", "browser", "user"), jsonBodyWithFiles],
      request: { params: idParam, headers: IdempotencyHeader, body: body(Answer) },
      responses: sendReplies,
    },
    async (c) => {
      const { questionId, wait, ...content } = c.req.valid("json");
      const messageId = c.req.valid("header")["idempotency-key"];
      const message = messageId === undefined ? content : { ...content, messageId };
      const asking = await findTaskRow(services, c.var.caller, c.req.valid("param").id);
      const signal = wait && untilClosed(c);
      const after = await answer(services, asking, { message, questionId, sender: c.var.caller });
      if (!signal) return replyJson(c, publicTask(await findTask(services, c.var.caller, asking.id)), 202);
      const task = await settle(services, await followFrom(services, c.var.caller, asking.id, after, signal));
      return replyJson(c, publicTask(task), isSettled(task.state) ? 200 : 202);
    },
  );

  api.openapi(
    {
      method: "post",
      path: "/api/tasks/{id}/cancel",
      tags,
      summary: "Cancel a task and its descendants",
      middleware: allow("tasks", "browser", "user"),
      request: { params: idParam },
      responses: { 200: json(Task, "The canceled task"), ...errors },
    },
    async (c) =>
      c.json(
        publicTask(await cancel(services, await findTaskRow(services, c.var.caller, c.req.valid("param").id))),
        200,
      ),
  );

  api.openapi(
    {
      method: "post",
      path: "/api/tasks/{id}/retry",
      tags,
      summary: "Go on from a failed task, repeating none of its effects",
      middleware: allow("tasks", "user"),
      request: { params: idParam },
      responses: { 202: json(Task, "The new task. Asking again gives the same one."), ...errors },
    },
    async (c) => {
      const failed = await findTask(services, c.var.caller, c.req.valid("param").id);
      const webhook = (await readTaskWebhooks(services.db, [failed])).get(failed.id);
      const retry = () => retryTask(services.store, failed, { webhook, sentBy: actorOf(c.var.caller) });
      const { id } = await services.queueLimit(retryRef(failed), retry);
      return replyJson(c, publicTask(await findTask(services, c.var.caller, id)), 202);
    },
  );
}
