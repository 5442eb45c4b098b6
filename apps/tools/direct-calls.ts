import { NIL, v7 } from "uuid";
import type { Tool, ToolCaller } from "../../sdk/index.ts";
import { storeApproval } from "../../shared/approvals/approvals.ts";
import { derivedId } from "../../shared/db/derived-id.ts";
import { fingerprint } from "../../shared/db/json.ts";
import type { CallReply } from "../../shared/tools/call-protocol.ts";
import { approvalAt, type CallApproval } from "./approval-gate.ts";
import { diverged, type Call, type ToolHost } from "./call.ts";
import { readEffect } from "./ledger.ts";
import { perform, storedReply } from "./perform.ts";
import { OUTCOME_UNKNOWN } from "./unknown-outcome.ts";

export interface DirectCall {
  tool: Tool;
  given: Record<string, unknown>;
  idempotencyKey: string | undefined;
}

/**
 * A call from an MCP client, which has no task. An idempotency key names it in the ledger and names its approval.
 * Without one, its approval is found by its arguments, so the client repeats the call to get the result. That
 * approval's id is then the ledger key, so that two repeats at once have one effect.
 */
export async function callDirectly(
  host: ToolHost,
  caller: ToolCaller,
  { tool, given, idempotencyKey }: DirectCall,
  signal: AbortSignal,
): Promise<CallReply> {
  const { tenant } = caller;
  const scope = derivedId(NIL, `direct/${tenant}`);
  const print = fingerprint([tool.name, given]);
  // A digest, so that no key can pass for the key of a question about another call.
  const named = idempotencyKey === undefined ? undefined : `key/${fingerprint(idempotencyKey)}`;
  const approvalKey = named ?? print;
  const approval = tool.approval || named ? await readApproval(host, scope, approvalKey) : null;
  const key = named ?? approval?.id ?? v7();
  const call: Call = { tool, arguments: given, fingerprint: print, caller, scope, key, run: null, signal };
  const effect = named || approval ? await readEffect(host.db, call) : null;
  const reply = storedReply(call, effect) ?? (await perform(host, call, { approval, effect }));

  if (reply.status === "approval") {
    const { request, expiresInMs } = reply;
    const question = { tenant, scope, key: approvalKey, fingerprint: print, request, task: null, expiresInMs };
    if (!approval) await storeApproval(host.db, question);
    const stored = approval ?? (await readApproval(host, scope, approvalKey));
    return stored && stored.fingerprint !== print ? diverged(call) : { ...reply, approvalId: stored?.id };
  }
  const isOpen = reply.status === "later" || (reply.status === "error" && reply.code === OUTCOME_UNKNOWN);
  if (approval && !named && !isOpen) {
    await host.db.query("update taskfleet.waits set key = null where id = $1", [approval.id]);
  }
  return reply;
}

async function readApproval({ db }: ToolHost, scope: string, key: string): Promise<CallApproval | null> {
  const { rows } = await db.query<{ found: CallApproval | null }>(`select ${approvalAt("$1", "$2")} as found`, [
    scope,
    key,
  ]);
  return rows[0]?.found ?? null;
}
