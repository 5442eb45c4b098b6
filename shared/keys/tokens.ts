import { NOW, toJson, type Queryable } from "../db/index.ts";
import type { Caller, Conversation } from "./caller.ts";
import { hashOf, newCredential, TOKEN_PREFIX } from "./credentials.ts";
import { query } from "./tables.ts";

/** Each new token clears away more expired ones than it adds, so the table needs no duty of its own. */
const CLEARED_BY_EACH = 20;

/**
 * A token for a conversation, or with none for Bull Board. Revoking the key that made it revokes it too, and one that a
 * person makes ends no later than their own.
 */
export async function createToken(
  db: Queryable,
  { keyId, tenant, person, expiresAt: latest }: Caller,
  conversation: Conversation | null,
  ttlSeconds: number,
): Promise<{ token: string; expiresAt: Date }> {
  const token = newCredential(TOKEN_PREFIX);
  const expiresAt = new Date(Math.min(Date.now() + ttlSeconds * 1_000, latest));
  const { agent, contextId, metadata } = conversation ?? {};
  const expired = query(db)
    .selectFrom("tokens")
    .select("hash")
    .where("expiresAt", "<", NOW)
    .orderBy("expiresAt")
    .limit(CLEARED_BY_EACH)
    .forUpdate()
    .skipLocked();
  await query(db)
    .with("cleared", (statement) => statement.deleteFrom("tokens").where("hash", "in", expired))
    .insertInto("tokens")
    .values({
      hash: hashOf(token),
      keyId,
      personId: person?.id,
      tenant,
      agent,
      contextId,
      metadata: metadata && toJson(metadata),
      expiresAt: expiresAt.toISOString(),
    })
    .execute();
  return { token, expiresAt };
}

/** Resolves with how many there were. */
export async function deleteConversationTokens(db: Queryable, tenant: string, contextId: string): Promise<number> {
  const tokens = query(db)
    .deleteFrom("tokens")
    .where((eb) => eb.and({ contextId, tenant }));
  return Number((await tokens.executeTakeFirstOrThrow()).numDeletedRows);
}
