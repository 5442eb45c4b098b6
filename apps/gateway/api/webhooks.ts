import { z } from "zod";
import { DeliveryQuery, pageOf } from "../../../sdk/client/requests.ts";
import { Delivery, WebhookEvent } from "../../../sdk/client/webhooks.ts";
import { readFleetSecret, type Caller } from "../../../shared/keys/index.ts";
import { sentTo } from "../../../shared/tasks/index.ts";
import { findDelivery, listDeliveries, redeliver, type DeliveryView } from "../../../shared/webhooks/index.ts";
import { allow } from "../access/allow.ts";
import type { Services } from "../services.ts";
import { body, errors, idParam, json, type Api } from "./describe-route.ts";

const tags = ["Webhooks"];

export function addWebhookRoutes(api: Api, { db, dispatcher, settings }: Services): void {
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
      middleware: allow("tasks", "admin"),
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
      middleware: allow("tasks", "admin"),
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
      middleware: allow("tasks", "admin"),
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

  api.openapi(
    {
      method: "get",
      path: "/api/webhook-secret",
      tags,
      summary: "Read the secret that signs the posts of every webhook with none of its own",
      middleware: allow("admin"),
      responses: { 200: json(z.object({ secret: z.string() }), "The fleet's secret"), ...errors },
    },
    async (c) => {
      c.header("Cache-Control", "no-store");
      return c.json({ secret: await readFleetSecret(db, settings.webhookSecret) }, 200);
    },
  );
}

function viewOf({ tenant, agents, rights }: Caller): DeliveryView {
  return { tenant, inTree: agents ? sentTo(agents) : undefined, standing: rights.includes("admin") };
}
