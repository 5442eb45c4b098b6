import { A2A_CONTENT_TYPE } from "@a2a-js/sdk";
import { restStatusFor, toRestErrorBody, VersionNotSupportedError, type A2AError } from "@a2a-js/sdk/errors";
import { JsonRpcTransportHandler, type A2ARequestHandler } from "@a2a-js/sdk/server";
import { Hono, type Context, type Handler } from "hono";
import { z } from "zod";
import { allow } from "../access/allow.ts";
import { parse } from "../http/body.ts";
import type { Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import { httpErrorOf, toA2aError } from "./errors.ts";
import { openCall, readA2aBody, respond, type Wording } from "./over-http.ts";

const statusOf = (error: A2AError): number => httpErrorOf(error)?.status ?? restStatusFor(error);
const errorBody = (error: A2AError): object => toRestErrorBody(error, statusOf(error));

/** HTTP+JSON: each route names an operation and finds its parameters. */
export function restBinding(services: Services, handler: A2ARequestHandler): Hono<Env> {
  const transport = new JsonRpcTransportHandler(handler);

  const operation =
    (method: string, readParams: (c: Context<Env, string>) => unknown): Handler<Env, string> =>
    async (c) => {
      const call = await openCall(c, services);
      const contentType = replyType(c);
      try {
        if (call.facts.version !== "1.0") {
          throw new VersionNotSupportedError('HTTP+JSON is served for A2A 1.0: send the header "A2A-Version: 1.0"');
        }
        const request = { jsonrpc: "2.0", method, params: await readParams(c) };
        const wording: Wording = { contentType, reply: ({ result }) => result ?? {}, error: errorBody };
        return await respond(c, services, call, { transport, request, wording });
      } catch (thrown) {
        const error = toA2aError(thrown, services.log);
        const headers = { "Content-Type": contentType, ...httpErrorOf(error)?.headers };
        return new Response(JSON.stringify(errorBody(error)), { status: statusOf(error), headers });
      }
    };

  const task = (c: Context): object => ({ ...query(c), id: c.req.param("id")?.replace(/:\w+$/, "") });
  const pushConfig = (c: Context): object => ({
    ...c.req.query(),
    taskId: c.req.param("taskId"),
    id: c.req.param("id"),
  });
  const newPushConfig = async (c: Context<Env, string>): Promise<object> => ({
    ...parse(z.looseObject({}), await readA2aBody(c)),
    taskId: c.req.param("taskId"),
  });
  const configs = "/tasks/:taskId/pushNotificationConfigs";

  // The prose of the specification subscribes by POST, and its proto file by GET.
  return new Hono<Env>()
    .use(allow("tasks", "user"))
    .post("/:verb{message:send}", operation("SendMessage", readA2aBody))
    .post("/:verb{message:stream}", operation("SendStreamingMessage", readA2aBody))
    .on(["GET", "POST"], "/tasks/:id{[^/]+:subscribe}", operation("SubscribeToTask", task))
    .post("/tasks/:id{[^/]+:cancel}", operation("CancelTask", task))
    .get("/tasks/:id", operation("GetTask", task))
    .get("/tasks", operation("ListTasks", query))
    .get("/extendedAgentCard", operation("GetExtendedAgentCard", query))
    .post(configs, operation("CreateTaskPushNotificationConfig", newPushConfig))
    .get(configs, operation("ListTaskPushNotificationConfigs", pushConfig))
    .get(`${configs}/:id`, operation("GetTaskPushNotificationConfig", pushConfig))
    .delete(`${configs}/:id`, operation("DeleteTaskPushNotificationConfig", pushConfig));
}

/** The codecs would take the text "false" for true. */
function query(c: Context): object {
  const params = c.req.query();
  return { ...params, includeArtifacts: /^true$/i.test(params.includeArtifacts ?? params.include_artifacts ?? "") };
}

/** A2A's own type since 1.0.1, unless the client speaks only of plain JSON, as those of 1.0.0 do. */
function replyType(c: Context): string {
  const named = `${c.req.header("accept")} ${c.req.header("content-type")}`;
  return named.includes("application/json") && !named.includes(A2A_CONTENT_TYPE)
    ? "application/json"
    : A2A_CONTENT_TYPE;
}
