import { createPool, isDatabaseOutage } from "../../shared/db/index.ts";
import type { Log } from "../../shared/log.ts";
import type { Telemetry } from "../../shared/observability/index.ts";
import { createGuardedClient } from "../../shared/outbound/index.ts";
import { consume, WEBHOOK_QUEUE, type WebhookJob } from "../../shared/queue/index.ts";
import { repeat } from "../../shared/repeat.ts";
import type { Settings } from "../../shared/settings/index.ts";
import {
  claimDeliveries,
  readDueUrls,
  renewClaims,
  settleClaim,
  type ClaimedDelivery,
} from "../../shared/webhooks/index.ts";
import { attemptId, post, type Posted } from "./post.ts";
import { Receivers } from "./receivers.ts";

const CONNECTIONS = 3;
const JOBS_AT_ONCE = 8;
/** A post that is cut off is only sent again, so it is not worth a long wait. */
const MAX_DRAIN_MS = 3_000;

/**
 * Posts deliveries. A job says only "look at this URL", and a sweep of Postgres finds the retries and whatever Redis
 * has lost. Any number of senders may run at once.
 */
export function startWebhookSender(
  settings: Settings,
  log: Log,
  originalSecret: string,
  telemetry?: Telemetry,
): { stop(): Promise<void> } {
  const { leaseMs } = settings;
  // Its own connections, so that posts and tasks cannot hold each other up.
  const db = createPool(settings.databaseUrl, log, CONNECTIONS);
  const client = createGuardedClient(settings.allowHosts);
  const poster = { db, client, originalSecret, hasKeys: settings.auth === "keys" };
  const held = new Map<ClaimedDelivery, AbortController>();

  async function deliver(delivery: ClaimedDelivery): Promise<void> {
    const cutOff = new AbortController();
    held.set(delivery, cutOff);
    const outcome = await post(poster, delivery, cutOff);
    if (telemetry) reportPost(telemetry, delivery, outcome);
    await settleClaim(db, delivery, outcome).catch(report);
    held.delete(delivery);
    if (outcome.state !== "failed") return;
    // The rest of a URL is often a secret.
    const { id: deliveryId, taskId } = delivery;
    const facts = { deliveryId, traceId: outcome.traceId, taskId, receiver: new URL(delivery.url).origin };
    log.warn({ ...facts, reason: outcome.attempt?.error ?? outcome.attempt?.status }, "a webhook delivery has failed");
  }

  function report(error: unknown): never[] {
    log[isDatabaseOutage(error) ? "debug" : "warn"]({ err: error }, "webhook sending failed; the sweep will repeat it");
    return [];
  }

  const receivers = new Receivers({
    claim: (url, limit) => claimDeliveries(db, url, limit, leaseMs).catch(report),
    send: deliver,
  });
  const handle = async ({ urls }: WebhookJob): Promise<void> => {
    for (const url of urls) receivers.wake(url);
  };
  const jobs = consume(settings.redisUrl, log, JOBS_AT_ONCE, [{ queue: WEBHOOK_QUEUE, handle }]);
  const sweeping = repeat("find due deliveries", Math.min(1_000, leaseMs / 10), log, async () => {
    await handle({ urls: await readDueUrls(db) });
  });
  const renewing = repeat("renew deliveries", leaseMs / 3, log, () => renewClaims(db, [...held.keys()], leaseMs));

  return {
    async stop() {
      const cutAll = (): void => held.forEach((cutOff) => cutOff.abort("The sender was stopping"));
      const cutting = setInterval(cutAll, Math.min(MAX_DRAIN_MS, settings.drainMs));
      await Promise.all([jobs.stop(receivers.stop()), sweeping.stop()]);
      clearInterval(cutting);
      await renewing.stop();
      client.close();
      await db.end();
    },
  };
}

function reportPost(telemetry: Telemetry, delivery: ClaimedDelivery, { state, attempt, traceId }: Posted): void {
  const { taskId, type, url } = delivery;
  if (!attempt || traceId === undefined || taskId === null) return;
  const endedAt = Date.now();
  const place = { traceId, taskId, id: attemptId(delivery), parent: taskId };
  const times = { startedAt: endedAt - (attempt.durationMs ?? 0), endedAt };
  const { status } = attempt;
  const errorCode = state === "delivered" ? undefined : String(status ?? "no_reply");
  telemetry.ended({ ...place, ...times, kind: "webhook", type, receiver: new URL(url).hostname, status, errorCode });
}
