import type { Effect } from "../../../shared/ledger/index.ts";
import type { CallApproval } from "../../../shared/tasks/index.ts";
import type { CallOutcome, CallReply } from "../../../shared/tools/index.ts";
import { diverged, type Call, type ToolHost } from "../call.ts";
import { adoptedCall } from "../kinds/adopted-call.ts";
import { externalCall } from "../kinds/external-call.ts";
import { readCall } from "../kinds/read-call.ts";
import { settledEffect } from "../kinds/receipt-record.ts";
import { writeCall } from "../kinds/write-call.ts";
import { admit } from "./approval-gate.ts";

/** What is stored under a call's key. */
export interface CallRecord {
  effect: Effect | null;
  approval: CallApproval | null;
}

/** The reply that the ledger alone gives, with none of the tool's code. */
export function storedReply(call: Call, effect: Effect | null): CallReply | undefined {
  if (!effect) return undefined;
  if (effect.fingerprint !== call.fingerprint) return diverged(call);
  return effect.outcome && stands(effect.outcome, effect, call) ? effect.outcome : undefined;
}

/** A run that asks again has only lost the reply. Another run may make an idempotent call that failed once more. */
function stands(outcome: CallOutcome, { taskId, lease }: Effect, { run }: Call): boolean {
  return outcome.status === "ok" || outcome.recorded === true || (run?.task.id === taskId && run.lease === lease);
}

/** The one path from a call with no `storedReply` to its tool: the gate, then the tool's limits and its kind. */
export async function serveCall(host: ToolHost, call: Call, record: CallRecord): Promise<CallReply> {
  const effect = await settledEffect(host, call, record.effect);
  if (effect?.outcome?.status === "ok") return effect.outcome;
  const admitted = await admit(host, call, record.approval);
  const isExternal = call.tool.kind === "external";
  if (effect?.outcome?.status === "error" && ("status" in admitted || !admitted.idempotent || !isExternal)) {
    return { ...effect.outcome, recorded: true };
  }
  // An error would invite a corrected call under a new key, although this one may have taken effect.
  const isRefused = "status" in admitted && admitted.status === "error";
  if (effect && call.run && (isRefused || !isExternal)) {
    const message = `${call.tool.name} was cut off, and has since changed so that the call no longer fits it`;
    return { status: "halt", code: "incompatible_checkpoint", message };
  }
  if ("status" in admitted) return admitted;
  if (call.adopted) return adoptedCall(host, call, call.adopted, admitted, effect);
  if (call.tool.kind === "read") return host.withPlace(call, (placed) => readCall(host, placed, admitted));
  if (call.tool.kind === "write") return host.withPlace(call, (placed) => writeCall(host, placed, admitted));
  return externalCall(host, call, admitted, effect);
}
