import { DeliveryQuery, pageOf } from "../../../sdk/client/requests.ts";
import { Delivery, SecretRotation, WebhookEvent, WebhookSecret } from "../../../sdk/client/webhooks.ts";
import { readOriginalSecret, type Caller } from "../../../shared/keys/index.ts";
import { sentTo } from "../../../shared/tasks/index.ts";
import {
  endPreviousSecrets,
  findDelivery,
  listDeliveries,
  readSecret,
  redeliver,
  rotateSecret,
  type DeliveryView,
  type SecretOwner,
} from "../../../shared/webhooks/index.ts";
import { allow } from "../access/allow.ts";
import { jsonBodyOrNone } from "../http/body.ts";
import type { Services } from "../services.ts";
import { body, errors, idParam, json, type Api } from "./describe-route.ts";

const tags = ["Webhooks"];

export function addWebhookRoutes(api: Api, services: Services): void {
  const { db, dispatcher } = services;
  api.openAPIRegistry.registerWebhook({
    method: "post",
    path: "event",
    tags,
    summary: "What a task's webhook, or a standing one, is sent",
    request: { body: body(WebhookEvent) },
    responses: { "2XX": { description: "Delivered" }, 410: { description: "Send no more" } },
  });

  api.openapi(
    {
      method: "get",
      path: "/api/webhook-deliveries",
      tags,
      summary: "List deliveries and their attempts, newest first",
      middleware: allow("tasks", "admin", "deployment"),
      request: { query: DeliveryQuery },
      responses: { 200: json(pageOf(Delivery), "A page of deliveries"), ...errors },
    },
    async (c) => c.json(await listDeliveries(db, viewOf(c.var.caller), c.req.valid("query")), 200),
  );

  api.openapi(
    {
      method: "get",
      path: "/api/webhook-deliveries/{id}",
      tags,
      summary: "Get a delivery by its webhook-id",
      middleware: allow("tasks", "admin", "deployment"),
      request: { params: idParam },
      responses: { 200: json(Delivery, "The delivery"), ...errors },
    },
    async (c) => c.json(await findDelivery(db, viewOf(c.var.caller), c.req.valid("param").id), 200),
  );

  api.openapi(
    {
      method: "post",
      path: "/api/webhook-deliveries/{id}/redeliver",
      tags,
      summary: "Post a delivery again now, with the same webhook-id and body",
      middleware: allow("tasks", "admin", "deployment"),
      request: { params: idParam },
      responses: { 202: json(Delivery, "The delivery, which is pending again"), ...errors },
    },
    async (c) => {
      const view = viewOf(c.var.caller);
      const delivery = await findDelivery(db, view, c.req.valid("param").id);
      await redeliver(db, delivery);
      const pending = await findDelivery(db, view, delivery.id);
      dispatcher.wakeSender([delivery.url]);
      return c.json(pending, 202);
    },
  );

  addSecretRoutes(api, services, {
    path: "/api/webhook-secret",
    scope: "admin",
    what: "the secret that signs the posts that this tenant asks for",
    ownerOf: ({ tenant }) => tenant,
  });
  addSecretRoutes(api, services, {
    path: "/api/deployment/webhook-secret",
    scope: "deployment",
    what: "the secret that signs the posts of standing webhooks",
    ownerOf: () => null,
  });
}

interface SecretRoutes {
  path: string;
  scope: "admin" | "deployment";
  what: string;
  ownerOf: (caller: Caller) => SecretOwner;
}

function addSecretRoutes(api: Api, { db, settings }: Services, { path, scope, what, ownerOf }: SecretRoutes): void {
  const common = { tags, responses: { 200: json(WebhookSecret, "The secret as it is now"), ...errors } };
  const noStore = { "Cache-Control": "no-store" };
  const read = async (caller: Caller): Promise<WebhookSecret> =>
    readSecret(db, ownerOf(caller), await readOriginalSecret(db, settings.webhookSecret));

  api.openapi({ ...common, method: "get", path, summary: `Read ${what}`, middleware: allow(scope) }, async (c) =>
    c.json(await read(c.var.caller), 200, noStore),
  );

  api.openapi(
    {
      ...common,
      method: "post",
      path: `${path}/rotate`,
      summary: `Replace ${what}`,
      middleware: [allow(scope), jsonBodyOrNone],
      request: { body: body(SecretRotation) },
    },
    async (c) =>
      c.json(await rotateSecret(db, ownerOf(c.var.caller), c.req.valid("json").overlapSeconds), 200, noStore),
  );

  api.openapi(
    {
      ...common,
      method: "delete",
      path: `${path}/previous`,
      summary: `End the predecessors of ${what}`,
      middleware: allow(scope),
    },
    async (c) => {
      await endPreviousSecrets(db, ownerOf(c.var.caller));
      return c.json(await read(c.var.caller), 200, noStore);
    },
  );
}

function viewOf({ tenant, agents, rights }: Caller): DeliveryView {
  return {
    tenant,
    inTree: agents ? sentTo(agents) : undefined,
    own: rights.includes("tasks") || rights.includes("admin"),
    standing: rights.includes("deployment"),
  };
}
