import { NIL, v7 } from "uuid";
import type { Tool, ToolCaller } from "../../sdk/index.ts";
import { derivedId } from "../../shared/db/derived-id.ts";
import { fingerprint, toJson } from "../../shared/db/json.ts";
import type { CallReply, NeedsApproval } from "../../shared/tools/call-protocol.ts";
import { notifyStanding } from "../../shared/webhooks/notify.ts";
import { approvalAt, type CallApproval } from "./approval-gate.ts";
import type { Call, ToolHost } from "./call.ts";
import { readEffect } from "./ledger.ts";
import { perform } from "./perform.ts";

/**
 * A call from an MCP client, which has no task. Its approval is found by its arguments, so the client repeats the call
 * to get the result. The approval's id is the ledger key, so that two repeats at once have one effect.
 */
export async function callDirectly(
  host: ToolHost,
  caller: ToolCaller,
  { tool, given }: { tool: Tool; given: Record<string, unknown> },
  signal: AbortSignal,
): Promise<CallReply> {
  const scope = derivedId(NIL, `direct/${caller.tenant}`);
  const print = fingerprint([tool.name, given]);
  const approval = tool.approval ? await readApproval(host, scope, print) : null;
  const key = approval?.id ?? v7();
  const call: Call = { tool, arguments: given, fingerprint: print, caller, scope, key, run: null, signal };
  const reply = await perform(host, call, { approval, effect: approval && (await readEffect(host.db, call)) });

  if (reply.status === "approval") return { ...reply, approvalId: approval?.id ?? (await ask(host, call, reply)) };
  if (approval && reply.status !== "later") {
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

async function ask({ db }: ToolHost, call: Call, { request, expiresInMs }: NeedsApproval): Promise<string | undefined> {
  const { rows } = await db.query<{ id: string }>(
    `with asked as (
       insert into taskfleet.waits (id, tenant, scope, key, fingerprint, kind, request, state, created_at, expires_at)
       values ($1, $2, $3, $4, $4, 'approval', $5, 'pending', now(), now() + $6 * interval '1 ms')
       on conflict (scope, key) do update set key = excluded.key returning id, tenant
     ), told as (${notifyStanding("select * from asked where id = $1", "approval.requested")})
     select id from asked`,
    [call.key, call.caller.tenant, call.scope, call.fingerprint, toJson(request), expiresInMs],
  );
  return rows[0]?.id;
}
