import type { CallReply } from "../../shared/tools/call-protocol.ts";
import { admit, type CallApproval } from "./approval-gate.ts";
import { diverged, type Call, type ToolHost } from "./call.ts";
import { externalCall } from "./external-call.ts";
import type { Effect } from "./ledger.ts";
import { readCall } from "./read-call.ts";
import { writeCall } from "./write-call.ts";

/** What is stored under a call's key. */
export interface CallRecord {
  effect: Effect | null;
  approval: CallApproval | null;
}

/** The one path from a call to its tool: the ledger, then the gate, then the tool's kind. */
export async function perform(host: ToolHost, call: Call, { effect, approval }: CallRecord): Promise<CallReply> {
  if (effect && effect.fingerprint !== call.fingerprint) return diverged(call);
  if (effect?.outcome) return effect.outcome;
  const admitted = admit(call, approval);
  // An error would invite a corrected call under a new key, although this one may have taken effect.
  const isRefused = "status" in admitted && admitted.status === "error";
  if (effect && call.run && (isRefused || call.tool.kind !== "external")) {
    const message = `${call.tool.name} was cut off, and has since changed so that the call no longer fits it`;
    return { status: "halt", code: "incompatible_checkpoint", message };
  }
  if ("status" in admitted) return admitted;
  if (call.tool.kind === "read") return readCall(host, call, admitted);
  if (call.tool.kind === "write") return writeCall(host, call, admitted);
  return externalCall(host, call, admitted, effect);
}
