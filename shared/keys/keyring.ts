import type { Queryable } from "../db/postgres.ts";
import type { Settings } from "../settings/settings.ts";
import { LOCAL_CALLER, type Caller } from "./caller.ts";
import { hashOf, KEY_PREFIX, TOKEN_PREFIX } from "./credentials.ts";

/** After this long, a credential in use is read again in the background, so that no request waits for it. */
const REFRESH_MS = 1_000;
/** The longest that a revoked key still works. */
const TRUST_MS = 3_000;

/** Tells who holds a key or a token. It relies on Postgres alone, so a Redis that is away cannot delay a revocation. */
export interface Keyring {
  /** Null if the credential is missing, unknown, revoked or expired. With no keys, only a token is looked at. */
  identify(credential: string | undefined): Promise<Caller | null>;
  /** Those of these callers whose key or token has been revoked, or has expired. One query answers for all. */
  fallen(callers: Caller[]): Promise<Set<Caller>>;
}

interface Holder extends Caller {
  expiresAt: Date | null;
}

const READ_KEY = `
  select hash, tenant, name, id as "keyId", scopes as rights, agents, null as conversation, null as "expiresAt"
  from taskfleet.keys where hash = $1 and revoked_at is null`;

// A token that was made while there were no keys does not outlive that time.
const READ_TOKEN = `
  select t.hash, t.tenant, coalesce(k.name, $3) as name, k.id as "keyId", t.expires_at as "expiresAt",
    array[case when t.context_id is null then 'queues' else 'browser' end] as rights,
    array_remove(array[t.agent], null) as agents,
    case when t.context_id is not null
      then json_build_object('agent', t.agent, 'contextId', t.context_id, 'metadata', t.metadata) end as conversation
  from taskfleet.tokens t left join taskfleet.keys k on k.id = t.key_id
  where t.hash = $1 and k.revoked_at is null and (k.id is not null or $2 = 'none')`;

const READ_STANDING = `
  select encode(hash, 'hex') as hash from taskfleet.keys where hash = any($1) and revoked_at is null
  union all
  select encode(t.hash, 'hex') from taskfleet.tokens t left join taskfleet.keys k on k.id = t.key_id
  where t.hash = any($1) and k.revoked_at is null and t.expires_at > $2`;

export function createKeyring(db: Queryable, auth: Settings["auth"]): Keyring {
  /** Oldest first. Only good credentials are kept, so a new key works at once and guesses take no memory. */
  const known = new Map<string, { holder: Holder; readAt: number }>();
  const reading = new Map<string, Promise<Holder | undefined>>();

  async function read(credential: string): Promise<Holder | undefined> {
    const readAt = performance.now();
    const hash = hashOf(credential);
    const { rows } = await (credential.startsWith(KEY_PREFIX)
      ? db.query<Holder>(READ_KEY, [hash])
      : db.query<Holder>(READ_TOKEN, [hash, auth, LOCAL_CALLER.name]));
    const [holder] = rows;
    known.delete(credential);
    for (const [old, entry] of known) {
      if (readAt - entry.readAt < TRUST_MS) break;
      known.delete(old);
    }
    if (holder) known.set(credential, { holder, readAt });
    return holder;
  }

  function readOnce(credential: string): Promise<Holder | undefined> {
    const result = reading.get(credential) ?? read(credential).finally(() => reading.delete(credential));
    reading.set(credential, result);
    return result;
  }

  async function holderOf(credential: string): Promise<Holder | undefined> {
    const entry = known.get(credential);
    const ageMs = performance.now() - (entry?.readAt ?? 0);
    if (!entry || ageMs >= TRUST_MS) return readOnce(credential);
    // If this read fails, a request that has to wait for one reports the cause.
    if (ageMs >= REFRESH_MS) readOnce(credential).catch(() => {});
    return entry.holder;
  }

  return {
    async identify(credential = "") {
      const isToken = credential.startsWith(TOKEN_PREFIX);
      if (auth === "none" && !isToken) return LOCAL_CALLER;
      const holder = isToken || credential.startsWith(KEY_PREFIX) ? await holderOf(credential) : undefined;
      return holder && (holder.expiresAt?.getTime() ?? Infinity) > Date.now() ? holder : null;
    },

    async fallen(callers) {
      const hashes = new Set(callers.flatMap(({ hash }) => hash ?? []));
      if (hashes.size === 0) return new Set();
      const { rows } = await db.query<{ hash: string }>(READ_STANDING, [[...hashes], new Date()]);
      const standing = new Set(rows.map(({ hash }) => hash));
      return new Set(callers.filter(({ hash }) => hash && !standing.has(hash.toString("hex"))));
    },
  };
}
