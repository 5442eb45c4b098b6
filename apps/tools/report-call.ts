import type { Telemetry } from "../../shared/telemetry/telemetry.ts";
import type { CallMeta, CallReply } from "../../shared/tools/call-protocol.ts";

/** Reports this side of a task's call, under the worker's span for it, once `reply` has settled. */
export async function reportCall(
  telemetry: Telemetry,
  tool: string,
  { taskId, lease, trace }: CallMeta,
  reply: Promise<CallReply>,
): Promise<void> {
  if (!trace) return;
  const startedAt = Date.now();
  const settled = await reply.catch(() => ({ status: "later" as const }));
  const parent = `${taskId}/${lease}/${trace.call}`;
  // A call whose reply is lost is served again.
  const place = { traceId: trace.id, taskId, id: `${parent}/${startedAt}`, parent };
  const errorCode = "code" in settled ? settled.code : undefined;
  telemetry.ended({ ...place, kind: "serve", tool, status: settled.status, errorCode, startedAt, endedAt: Date.now() });
}
