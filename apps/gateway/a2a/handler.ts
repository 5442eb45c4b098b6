import type * as A2A from "@a2a-js/sdk";
import { TaskNotCancelableError, UnsupportedOperationError } from "@a2a-js/sdk/errors";
import type { A2ARequestHandler, ServerCallContext } from "@a2a-js/sdk/server";
import { z } from "zod";
import { HistoryLength, snapshot } from "../../../shared/a2a/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import { isConfined } from "../../../shared/keys/index.ts";
import { readLogExtent } from "../../../shared/tasks/index.ts";
import { parse } from "../http/body.ts";
import { parseLastEventId } from "../http/event-streams.ts";
import type { Services } from "../services.ts";
import { findAgent } from "../tasks/find.ts";
import { cancel } from "../tasks/send.ts";
import { checkResumePoint } from "../tasks/task-events.ts";
import { Call, findAgentTask } from "./call.ts";
import { agentCard } from "./card.ts";
import { toA2aError } from "./errors.ts";
import { listAgentTasks } from "./list.ts";
import { createPushConfig, deletePushConfig, getPushConfig, listPushConfigs } from "./push-configs.ts";
import { sendMessage, sendMessageStream } from "./send.ts";
import { streamTask, viewAt } from "./updates.ts";

type Stream = AsyncGenerator<A2A.StreamResponse, void, undefined>;
type Operation<Request, Reply> = (services: Services, call: Call, request: Request) => Reply;

const TaskRequest = z.object({ id: z.string().min(1), historyLength: HistoryLength });

/** Every A2A operation, for every agent, binding and version. */
export function createA2aHandler(services: Services): A2ARequestHandler {
  function callOf(context: ServerCallContext): Call {
    if (context instanceof Call) return context;
    throw new Error("A binding called the A2A handler without a Call");
  }

  function fail(call: Call, error: unknown): never {
    call.failure = toA2aError(error, services.log);
    throw call.failure;
  }

  const unary =
    <Request, Reply>(operation: Operation<Request, Promise<Reply>>) =>
    async (request: Request, context: ServerCallContext): Promise<Reply> => {
      const call = callOf(context);
      try {
        return await operation(services, call, request);
      } catch (error) {
        return fail(call, error);
      }
    };

  const streaming = <Request>(operation: Operation<Request, Stream>) =>
    async function* (request: Request, context: ServerCallContext): Stream {
      const call = callOf(context);
      try {
        for await (const item of operation(services, call, request)) {
          yield item;
          await call.facts.drained?.();
        }
      } catch (error) {
        fail(call, error);
      }
    };

  return {
    // The SDK's transports ask for this only to learn the versions and capabilities, which all agents share.
    getAgentCard: async () => agentCard(services, ownUrl(services), await findAgent(services, undefined)),
    getAuthenticatedExtendedAgentCard: unary(extendedCard),
    sendMessage: unary(sendMessage),
    sendMessageStream: streaming(sendMessageStream),
    getTask: unary(getTask),
    listTasks: unary(listAgentTasks),
    cancelTask: unary(cancelTask),
    resubscribe: streaming(subscribe),
    createTaskPushNotificationConfig: unary(createPushConfig),
    getTaskPushNotificationConfig: unary(getPushConfig),
    listTaskPushNotificationConfigs: unary(listPushConfigs),
    deleteTaskPushNotificationConfig: unary(deletePushConfig),
  };
}

export function ownUrl({ settings, bound }: Services): string {
  return settings.publicUrl ?? bound.url ?? "http://localhost";
}

async function extendedCard(services: Services, { facts }: Call): Promise<A2A.AgentCard> {
  const { caller, agent, baseUrl } = facts;
  if (isConfined(caller)) return agentCard(services, baseUrl, agent);
  const tools = (await services.registry.tools()).filter(({ name }) => agent.tools.includes(name));
  return agentCard(services, baseUrl, agent, tools);
}

async function getTask(services: Services, call: Call, request: A2A.GetTaskRequest): Promise<A2A.Task> {
  const { id, historyLength } = parse(TaskRequest, request);
  return snapshot(services.db, await findAgentTask(services, call, id), historyLength);
}

async function cancelTask(services: Services, call: Call, request: A2A.CancelTaskRequest): Promise<A2A.Task> {
  const task = await findAgentTask(services, call, parse(TaskRequest, request).id);
  const canceled = await cancel(services, task).catch((error: unknown) => {
    throw error instanceof Refusal && error.code === "task_ended" ? new TaskNotCancelableError(error.message) : error;
  });
  return snapshot(services.db, canceled);
}

async function* subscribe(services: Services, call: Call, request: A2A.SubscribeToTaskRequest): Stream {
  const { db, feed } = services;
  const task = await findAgentTask(services, call, parse(TaskRequest, request).id);
  const extent = await readLogExtent(db, task);
  const after = parseLastEventId(call.facts.lastEventId) ?? extent.last;
  if (extent.end !== null && after >= extent.end) {
    throw new UnsupportedOperationError(`Task ${task.id} has already ended: get it instead`);
  }
  checkResumePoint(after, extent);
  const view = await viewAt(db, task, after);
  const follower = feed.follow(task.rootId, after, call.facts.untilClosed());
  yield* streamTask(db, call, { task, view, follower, endsAtQuestion: false });
}
