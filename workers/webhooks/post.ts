import { createHmac } from "node:crypto";
import { messageOf } from "../../shared/errors.ts";
import { traceparent } from "../../shared/observability/index.ts";
import { AddressRefused, type GuardedClient } from "../../shared/outbound/index.ts";
import { VERSION } from "../../shared/version.ts";
import {
  readSigningSecrets,
  type ClaimedDelivery,
  type PostOutcome,
  type Signer,
} from "../../shared/webhooks/index.ts";
import { bodyOf } from "./bodies.ts";
import { afterFailure, retryAfterMs } from "./retry-policy.ts";

const TIMEOUT_MS = 15_000;
const LOGGED_REPLY_BYTES = 1_024;
const GONE = 410;

export interface Poster extends Signer {
  client: GuardedClient;
}

export interface Posted extends PostOutcome {
  traceId: string | undefined;
}

/** One attempt. `cutOff` ends it early, with its reason as the attempt's error. */
export async function post(poster: Poster, delivery: ClaimedDelivery, cutOff: AbortController): Promise<Posted> {
  const { db, client } = poster;
  const { url, target, tenant } = delivery;
  const { signal } = cutOff;
  const started = performance.now();
  const durationMs = (): number => Math.round(performance.now() - started);
  const timer = setTimeout(() => cutOff.abort(`No reply within ${TIMEOUT_MS / 1_000} s`), TIMEOUT_MS);
  let traceId: string | undefined;
  try {
    const content = target && (await bodyOf(db, delivery, target.format));
    if (!target || !content) return { traceId, state: "canceled" };
    traceId = content.traceId;
    const { body, contentType } = content;
    const { secret, isStanding } = target;
    const secrets = secret === null ? await readSigningSecrets(poster, { tenant, isStanding }) : [secret];
    const headers = {
      ...(traceId !== undefined && { traceparent: traceparent(traceId, attemptId(delivery)) }),
      ...target.headers,
      ...signatureHeaders(delivery, body, secrets),
      "content-type": contentType,
      "user-agent": `taskfleet/${VERSION}`,
    };
    const reply = await client.send({ url, method: "POST", headers, body, signal, maxBytes: LOGGED_REPLY_BYTES });
    const { status } = reply;
    const attempt = { durationMs: durationMs(), status, reply: reply.body.toString(), error: null };
    if (status >= 200 && status < 300) return { traceId, attempt, state: "delivered" };
    if (status === GONE) return { traceId, attempt, state: "failed", gone: true };
    const now = Date.parse(delivery.claimedAt) + attempt.durationMs;
    return { traceId, attempt, ...afterFailure(delivery, retryAfterMs(reply.headers["retry-after"], now)) };
  } catch (cause) {
    const error = messageOf(signal.aborted ? signal.reason : cause);
    const attempt = { durationMs: durationMs(), status: null, reply: null, error };
    return { traceId, attempt, ...(cause instanceof AddressRefused ? { state: "failed" } : afterFailure(delivery)) };
  } finally {
    clearTimeout(timer);
  }
}

/** Names the span of this attempt. */
export function attemptId({ id, claimedAt }: ClaimedDelivery): string {
  return `${id}/${claimedAt}`;
}

/** As in https://www.standardwebhooks.com. The time is Postgres's, since a receiver refuses one that is minutes out. */
function signatureHeaders({ id, claimedAt }: ClaimedDelivery, body: string, secrets: string[]): Record<string, string> {
  const timestamp = String(Math.floor(Date.parse(claimedAt) / 1_000));
  const signatures = secrets.map((secret) => {
    const key = Buffer.from(secret.trim().replace(/^whsec_/, ""), "base64");
    return `v1,${createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64")}`;
  });
  return { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": signatures.join(" ") };
}
