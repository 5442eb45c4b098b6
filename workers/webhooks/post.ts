import { createHmac } from "node:crypto";
import type { Queryable } from "../../shared/db/postgres.ts";
import { messageOf } from "../../shared/describe-error.ts";
import { AddressRefused, type GuardedClient } from "../../shared/outbound/guarded-client.ts";
import { traceparent } from "../../shared/telemetry/trace-ids.ts";
import { VERSION } from "../../shared/version.ts";
import { bodyOf } from "./bodies.ts";
import type { Claimed, Outcome } from "./claims.ts";
import { afterFailure } from "./retry-policy.ts";

const TIMEOUT_MS = 15_000;
const LOGGED_REPLY_BYTES = 1_024;
const GONE = 410;

export interface Poster {
  db: Queryable;
  client: GuardedClient;
  fleetSecret: string;
}

/** One attempt. `cutOff` ends it early, with its reason as the attempt's error. */
export async function post(
  { db, client, fleetSecret }: Poster,
  delivery: Claimed,
  cutOff: AbortController,
): Promise<Outcome> {
  const { id, url, target } = delivery;
  const { signal } = cutOff;
  const started = performance.now();
  const durationMs = (): number => Math.round(performance.now() - started);
  const timer = setTimeout(() => cutOff.abort(`No reply within ${TIMEOUT_MS / 1_000} s`), TIMEOUT_MS);
  try {
    const content = target && (await bodyOf(db, delivery, target.format));
    if (!target || !content) return { state: "canceled" };
    const { body, contentType } = content;
    const headers = {
      ...(delivery.traceId !== null && { traceparent: traceparent(delivery.traceId, attemptId(delivery)) }),
      ...target.headers,
      ...signatureHeaders(id, body, target.secret ?? fleetSecret),
      "content-type": contentType,
      "user-agent": `taskfleet/${VERSION}`,
    };
    const reply = await client.send({ url, method: "POST", headers, body, signal, maxBytes: LOGGED_REPLY_BYTES });
    const { status } = reply;
    const attempt = { durationMs: durationMs(), status, reply: reply.body.toString(), error: null };
    if (status >= 200 && status < 300) return { attempt, state: "delivered" };
    if (status === GONE) return { attempt, state: "failed", gone: true };
    return { attempt, ...afterFailure(delivery, reply.headers["retry-after"]) };
  } catch (cause) {
    const error = messageOf(signal.aborted ? signal.reason : cause);
    const attempt = { durationMs: durationMs(), status: null, reply: null, error };
    return { attempt, ...(cause instanceof AddressRefused ? { state: "failed" } : afterFailure(delivery)) };
  } finally {
    clearTimeout(timer);
  }
}

/** Names the span of this attempt. */
export function attemptId({ id, claimedAt }: Claimed): string {
  return `${id}/${claimedAt}`;
}

/** As in https://www.standardwebhooks.com. */
function signatureHeaders(id: string, body: string, secret: string): Record<string, string> {
  const timestamp = String(Math.floor(Date.now() / 1_000));
  const key = Buffer.from(secret.trim().replace(/^whsec_/, ""), "base64");
  const signature = createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64");
  return { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": `v1,${signature}` };
}
