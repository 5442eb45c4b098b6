import { NIL, v7 } from "uuid";
import type { Tool, ToolCaller } from "../../../sdk/index.ts";
import { derivedId, fingerprint } from "../../../shared/db/index.ts";
import { readEffect } from "../../../shared/ledger/index.ts";
import { openApproval, readCallApproval, releaseApproval } from "../../../shared/tasks/index.ts";
import type { CallReply } from "../../../shared/tools/index.ts";
import { diverged, type Call, type ToolHost } from "../call.ts";
import { OUTCOME_UNKNOWN } from "../kinds/unknown-outcome.ts";
import { serveCall, storedReply } from "./serve-call.ts";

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
  const approval = (tool.approval || named ? await readCallApproval(host.db, scope, approvalKey) : null) ?? null;
  const key = named ?? approval?.id ?? v7();
  const call: Call = { tool, arguments: given, fingerprint: print, caller, scope, key, run: null, signal };
  const effect = named || approval ? await readEffect(host.db, call) : null;
  const reply = storedReply(call, effect) ?? (await serveCall(host, call, { approval, effect }));

  if (reply.status === "approval") {
    const { request, expiresInMs } = reply;
    const question = { tenant, scope, key: approvalKey, fingerprint: print, request, task: null, expiresInMs };
    if (!approval) await openApproval(host.store, question);
    const stored = approval ?? (await readCallApproval(host.db, scope, approvalKey));
    return stored && stored.fingerprint !== print ? diverged(call) : { ...reply, approvalId: stored?.id };
  }
  const isOpen = reply.status === "later" || (reply.status === "error" && reply.code === OUTCOME_UNKNOWN);
  if (approval && !named && !isOpen) await releaseApproval(host.db, approval.id);
  return reply;
}
