import type * as A2A from "@a2a-js/sdk";
import { z } from "zod";
import { Identifier } from "../../../sdk/client/requests.ts";
import { Webhook } from "../../../sdk/client/webhooks.ts";
import { badCursor, fingerprint } from "../../../shared/db/index.ts";
import { Refusal } from "../../../shared/errors.ts";
import { attachWebhook, type StoredTask } from "../../../shared/tasks/index.ts";
import {
  detachWebhook,
  pushName,
  pushTarget,
  readPushConfigs,
  type PushConfig,
  type PushTarget,
} from "../../../shared/webhooks/index.ts";
import { refuseConfined } from "../access/confine.ts";
import { parse } from "../http/body.ts";
import type { Services } from "../services.ts";
import { findAgentTask, type Call } from "./call.ts";

const HeaderText = z
  .string()
  .trim()
  .max(8_192)
  .regex(/^[ -~]*$/, "Expected printable ASCII, since it is sent in a header");

const Authentication = z
  .object({ scheme: HeaderText, credentials: HeaderText })
  .refine(({ scheme, credentials }) => credentials === "" || /^[\w.+-]+$/.test(scheme), {
    path: ["scheme"],
    error: 'Expected the scheme of the credentials, such as "Bearer"',
  });

// The SDK's codecs give an absent string as "".
const GivenConfig = z.object({
  id: z.literal("").or(Identifier),
  url: Webhook.shape.url,
  token: HeaderText,
  authentication: Authentication.optional(),
});
const OfTask = z.object({ taskId: z.string().min(1) });
const OneConfig = OfTask.extend({ id: z.string().min(1) });
const ListRequest = OfTask.extend({ pageSize: z.int().min(0), pageToken: z.string() });

/** A config with no id gets one from its content, so that a repeated request does not double the posts. */
export function readPushTarget({ facts }: Call, request: A2A.TaskPushNotificationConfig): PushTarget {
  const { id, ...content } = parse(GivenConfig, request);
  return pushTarget({ id: id || fingerprint(content), ...content }, facts.version === "0.3" ? "0.3" : "1.0");
}

export async function createPushConfig(
  services: Services,
  call: Call,
  request: A2A.TaskPushNotificationConfig,
): Promise<A2A.TaskPushNotificationConfig> {
  const target = readPushTarget(call, request);
  const task = await findConfigurable(services, call, parse(OfTask, request).taskId);
  await attachWebhook(services.store, task, target);
  return shown(task.id, target.pushConfig);
}

export async function getPushConfig(
  services: Services,
  call: Call,
  request: A2A.GetTaskPushNotificationConfigRequest,
): Promise<A2A.TaskPushNotificationConfig> {
  // A 0.3 client may name no config, and then means the first.
  const { taskId } = parse(call.facts.version === "0.3" ? OfTask : OneConfig, request);
  const configs = await readPushConfigs(services.db, await findConfigurable(services, call, taskId));
  const config = configs.find(({ id }) => id === (request.id || id));
  if (!config) throw new Refusal("not_found", `Task ${taskId} has no push config ${request.id}`.trim());
  return shown(taskId, config);
}

export async function listPushConfigs(
  services: Services,
  call: Call,
  request: A2A.ListTaskPushNotificationConfigsRequest,
): Promise<A2A.ListTaskPushNotificationConfigsResponse> {
  const { taskId, pageSize, pageToken } = parse(ListRequest, request);
  if (!/^\d*$/.test(pageToken)) throw badCursor();
  const configs = await readPushConfigs(services.db, await findConfigurable(services, call, taskId));
  const start = Number(pageToken);
  const end = start + (pageSize || configs.length);
  return {
    configs: configs.slice(start, end).map((config) => shown(taskId, config)),
    nextPageToken: end < configs.length ? String(end) : "",
  };
}

export async function deletePushConfig(
  services: Services,
  call: Call,
  request: A2A.DeleteTaskPushNotificationConfigRequest,
): Promise<void> {
  const { taskId, id } = parse(OneConfig, request);
  await detachWebhook(services.db, await findConfigurable(services, call, taskId), pushName(id));
}

/** A config that the tenant's server has put on a user's task holds that server's credentials. */
async function findConfigurable(services: Services, call: Call, taskId: string): Promise<StoredTask> {
  refuseConfined(call.facts.caller, "read or change push configs");
  return findAgentTask(services, call, taskId);
}

function shown(taskId: string, { id, url, token, authentication }: PushConfig): A2A.TaskPushNotificationConfig {
  return { tenant: "", taskId, id, url, token, authentication };
}
