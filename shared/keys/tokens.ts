import { toJson } from "../db/json.ts";
import type { Queryable } from "../db/postgres.ts";
import type { Caller, Conversation } from "./caller.ts";
import { hashOf, newCredential, TOKEN_PREFIX } from "./credentials.ts";

// Each new token clears away more expired ones than it adds, so the table needs no duty of its own.
const CREATE_TOKEN = `
  with expired as (
    delete from taskfleet.tokens where hash in (
      select hash from taskfleet.tokens where expires_at < now() order by expires_at limit 20 for update skip locked)
  )
  insert into taskfleet.tokens (hash, key_id, tenant, agent, context_id, metadata, expires_at)
  values ($1, $2, $3, $4, $5, $6, $7)`;

/** What workers show to the tool service, unless TASKFLEET_TOOLS_TOKEN is set. */
export async function readToolsToken(db: Queryable): Promise<string | undefined> {
  const { rows } = await db.query<{ value: string }>("select value from taskfleet.secrets where name = 'tools'");
  return rows[0]?.value;
}

/** A token for a conversation, or with none for Bull Board. It falls with the key that made it. */
export async function createToken(
  db: Queryable,
  { keyId, tenant }: Caller,
  conversation: Conversation | null,
  ttlSeconds: number,
): Promise<{ token: string; expiresAt: Date }> {
  const token = newCredential(TOKEN_PREFIX);
  const expiresAt = new Date(Date.now() + ttlSeconds * 1_000);
  const { agent, contextId, metadata } = conversation ?? {};
  await db.query(CREATE_TOKEN, [
    hashOf(token),
    keyId,
    tenant,
    agent,
    contextId,
    metadata && toJson(metadata),
    expiresAt,
  ]);
  return { token, expiresAt };
}
