import { NewSignal } from "../../../sdk/client/requests.ts";
import { Signal } from "../../../sdk/client/schemas.ts";
import { publicSignal, sendSignal } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { jsonBody, refuseSize } from "../http/body.ts";
import type { Services } from "../services.ts";
import { findTaskRow } from "../tasks/find.ts";
import { body, errors, IdempotencyHeader, json, type Api } from "./describe-route.ts";

/** The data is read by every later run of the task that takes it. */
const MAX_DATA_BYTES = 64 * 1024;

export function addSignalRoute(api: Api, services: Services): void {
  api.openapi(
    {
      method: "post",
      path: "/api/signals",
      tags: ["Tasks"],
      summary: "Send a signal",
      description: "The tenant's oldest open `ctx.waitFor` of this name takes it, or else the next to begin.",
      middleware: [allow("tasks"), jsonBody],
      request: { headers: IdempotencyHeader, body: body(NewSignal) },
      responses: { 202: json(Signal, "The signal is stored"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const { taskId, ...signal } = c.req.valid("json");
      if (Buffer.byteLength(JSON.stringify(signal.data ?? null)) > MAX_DATA_BYTES) {
        refuseSize(`A signal's data may have ${MAX_DATA_BYTES / 1024} KiB`);
      }
      const stored = await sendSignal(services, {
        ...signal,
        tenant: caller.tenant,
        agents: caller.agents,
        task: taskId === undefined ? undefined : await findTaskRow(services, caller, taskId),
        idempotencyKey: c.req.valid("header")["idempotency-key"],
      });
      return c.json(publicSignal(stored), 202);
    },
  );
}
