import { createHash } from "node:crypto";

// A span's id is made from what it stands for, so any process can name a span of another's with nothing passed along.

const TRACEPARENT = /^(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(?:-|$)/;

/** The caller's place in its own trace. */
export interface TraceContext {
  traceId?: string;
  parentSpanId?: string;
}

/** Reads a W3C `traceparent`. As that standard asks, one that is malformed counts as absent. */
export function readTraceparent(header: string | undefined): TraceContext {
  const [, traceId, parentSpanId] = TRACEPARENT.exec(header?.trim().toLowerCase() ?? "") ?? [];
  return traceId ? { traceId, parentSpanId } : {};
}

export function traceparent(traceId: string, span: string): string {
  return `00-${w3cTraceId(traceId)}-${spanId(span)}-01`;
}

/** `span` is an id as in a task's trace: `<task>`, `<task>/<run>`, `<task>/<run>/<call>` and so on. */
export function spanId(span: string): string {
  return digest(span).slice(0, 16);
}

/** A caller's `x-trace-id` can be any text. A UUID keeps its digits. */
export function w3cTraceId(traceId: string): string {
  const digits = traceId.replaceAll("-", "").toLowerCase();
  return /^(?!0+$)[0-9a-f]{32}$/.test(digits) ? digits : digest(traceId).slice(0, 32);
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}
