import type * as A2A from "@a2a-js/sdk";
import { Role } from "@a2a-js/sdk";
import { z } from "zod";
import { Identifier } from "../../../sdk/client/requests.ts";
import { isFinal, Metadata, type Message } from "../../../sdk/client/schemas.ts";
import { directReply, fromParts, HistoryLength, Part, plainSnapshot, snapshot } from "../../../shared/a2a/index.ts";
import { fingerprintWithFiles } from "../../../shared/large-values/index.ts";
import { readTraceparent } from "../../../shared/observability/index.ts";
import { readLogExtent } from "../../../shared/tasks/index.ts";
import type { Target } from "../../../shared/webhooks/index.ts";
import type { TaskRequest } from "../access/confine.ts";
import { parse } from "../http/body.ts";
import type { Services } from "../services.ts";
import { findTask } from "../tasks/find.ts";
import { followFrom, submit, submitAndFollow, type Followed } from "../tasks/send.ts";
import { settle } from "../tasks/settle.ts";
import type { Call } from "./call.ts";
import { continueTask } from "./continue-task.ts";
import { readPushTarget } from "./push-configs.ts";
import { firstView, streamTask, viewAt } from "./updates.ts";

const MAX_PARTS = 100;

// The SDK's codecs accept anything, and give an absent string as "".
const SendRequest = z.object({
  message: z.object({
    messageId: Identifier,
    contextId: z.literal("").or(Identifier),
    taskId: z.string(),
    role: z.literal(Role.ROLE_USER, "Expected the user's role"),
    parts: z.array(Part).min(1).max(MAX_PARTS),
    metadata: Metadata.optional(),
  }),
  configuration: z.object({ historyLength: HistoryLength, returnImmediately: z.boolean() }).optional(),
  metadata: Metadata.optional(),
});

interface Sent {
  input: Message;
  metadata: Metadata;
  contextId: string | undefined;
  taskId: string | undefined;
  webhook: Target | undefined;
  historyLength?: number;
  returnImmediately?: boolean;
}

function readSent(call: Call, request: A2A.SendMessageRequest): Sent {
  const { message, configuration, metadata } = parse(SendRequest, request);
  const pushConfig = request.configuration?.taskPushNotificationConfig;
  return {
    input: { ...fromParts(message.parts), messageId: message.messageId },
    metadata: { ...metadata, ...message.metadata },
    contextId: message.contextId || undefined,
    taskId: message.taskId || undefined,
    webhook: pushConfig && readPushTarget(call, pushConfig),
    ...configuration,
  };
}

function requestOf(
  { facts: { caller, agent, traceparent } }: Call,
  { input, metadata, contextId, webhook }: Sent,
): TaskRequest {
  // The content is part of the key, so a client that reuses an id for another message gets another task.
  const key = `a2a\n${fingerprintWithFiles([caller.person?.id ?? caller.name, agent.name, input, metadata, contextId])}`;
  const idempotencyKey = agent.deduplicate === false ? undefined : key;
  return {
    agent: agent.name,
    input,
    metadata,
    contextId,
    idempotencyKey,
    webhook,
    ...readTraceparent(traceparent),
  };
}

export async function sendMessage(
  services: Services,
  call: Call,
  request: A2A.SendMessageRequest,
): Promise<A2A.Task | A2A.Message> {
  const sent = readSent(call, request);
  const { taskId, historyLength } = sent;
  if (sent.returnImmediately) {
    if (taskId === undefined)
      return snapshot(services.db, await submit(services, call.facts.caller, requestOf(call, sent)), historyLength);
    await continueTask(services, call, { ...sent, taskId });
    return snapshot(services.db, await findTask(services, call.facts.caller, taskId), historyLength);
  }
  const followed = await deliver(services, call, sent);
  const task = await settle(services, followed);
  const reply = taskId === undefined ? directReply(task) : undefined;
  if (reply) return reply;
  if (followed.created && isFinal(task.state)) return plainSnapshot(task, historyLength);
  return snapshot(services.db, task, historyLength);
}

export async function* sendMessageStream(
  services: Services,
  call: Call,
  request: A2A.SendMessageRequest,
): AsyncGenerator<A2A.StreamResponse, void, undefined> {
  const { db } = services;
  const sent = readSent(call, request);
  const { historyLength } = sent;
  const { task, follower, after, created } = await deliver(services, call, sent);
  const { end } = created ? { end: null } : await readLogExtent(db, task);
  if (task.state === "input-required" || (end !== null && end <= after)) {
    follower.close();
    return yield { payload: { $case: "task", value: await snapshot(db, task, historyLength) } };
  }
  let view = created ? firstView() : await viewAt(db, task, after);
  // That was the question which this message has just answered.
  if (view.state === "input-required") view = { ...view, state: "working", waitId: undefined };
  yield* streamTask(db, call, { task, view, follower, endsAtQuestion: true, historyLength });
}

async function deliver(services: Services, call: Call, sent: Sent): Promise<Followed> {
  const { taskId } = sent;
  const { caller } = call.facts;
  const signal = call.facts.untilClosed();
  if (taskId === undefined) return submitAndFollow(services, caller, requestOf(call, sent), signal);
  const after = await continueTask(services, call, { ...sent, taskId });
  return followFrom(services, caller, taskId, after, signal);
}
