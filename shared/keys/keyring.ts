import { anyOf, type Queryable } from "../db/index.ts";
import type { Log } from "../log.ts";
import type { Settings } from "../settings/index.ts";
import { LOCAL_CALLER, type Caller } from "./caller.ts";
import { hashOf, KEY_PREFIX, TOKEN_PREFIX } from "./credentials.ts";
import { createIssuer, type Issuer } from "./issuer.ts";
import { identifyPerson, isJwt } from "./people.ts";
import { query } from "./tables.ts";

/** After this long, a credential in use is read again in the background, so that no request waits for it. */
const REFRESH_MS = 1_000;
/** The longest that a revoked key still works. */
const TRUST_MS = 3_000;

/**
 * Tells who holds a key or a token. Ours are looked up in Postgres alone, so neither Redis nor the OIDC issuer can delay
 * them or their revocation.
 */
export interface Keyring {
  /**
   * Null if the credential is missing, unknown, revoked or expired. With no keys, only a token is looked at. For a
   * person's token it throws a `CredentialError` instead, which says what is wrong.
   */
  identify(credential: string | undefined): Promise<Caller | null>;
  /** Those of these callers whose key or token no longer works. One query answers for all. */
  revoked(callers: Caller[]): Promise<Set<Caller>>;
  /** Of people's tokens, if the settings name one. */
  issuer: Issuer | undefined;
}

type Access = Pick<Settings, "auth" | "oidc">;

export function createKeyring(db: Queryable, access: Access, log: Log): Keyring {
  const { auth, oidc } = access;
  const issuer = oidc && createIssuer(oidc.issuer, log);
  /** Oldest first. Only good credentials are kept, so a new key works at once and guesses take no memory. */
  const known = new Map<string, { holder: Caller; readAt: number }>();
  const reading = new Map<string, Promise<Caller | undefined>>();

  async function read(credential: string): Promise<Caller | undefined> {
    const readAt = performance.now();
    const hash = hashOf(credential);
    const holder = await (credential.startsWith(KEY_PREFIX) ? readKey(db, hash) : readToken(db, hash, access));
    known.delete(credential);
    for (const [old, entry] of known) {
      if (readAt - entry.readAt < TRUST_MS) break;
      known.delete(old);
    }
    if (holder) known.set(credential, { holder, readAt });
    return holder;
  }

  function readOnce(credential: string): Promise<Caller | undefined> {
    const result = reading.get(credential) ?? read(credential).finally(() => reading.delete(credential));
    reading.set(credential, result);
    return result;
  }

  async function holderOf(credential: string): Promise<Caller | undefined> {
    const entry = known.get(credential);
    const ageMs = performance.now() - (entry?.readAt ?? 0);
    if (!entry || ageMs >= TRUST_MS) return readOnce(credential);
    // If this read fails, a request that has to wait for one reports the cause.
    if (ageMs >= REFRESH_MS) readOnce(credential).catch(() => {});
    return entry.holder;
  }

  return {
    issuer,

    async identify(credential = "") {
      const isToken = credential.startsWith(TOKEN_PREFIX);
      if (auth === "none" && !isToken) return LOCAL_CALLER;
      if (oidc && issuer && isJwt(credential)) return identifyPerson(issuer, oidc, credential);
      const holder = isToken || credential.startsWith(KEY_PREFIX) ? await holderOf(credential) : undefined;
      return holder && holder.expiresAt > Date.now() ? holder : null;
    },

    async revoked(callers) {
      const hashes = new Set(callers.flatMap(({ hash }) => hash ?? []));
      const valid = hashes.size > 0 ? await readValid(db, [...hashes]) : new Set();
      const revoked = new Set(callers.filter(({ hash }) => hash && !valid.has(hash.toString("hex"))));
      for (const caller of callers) {
        const key = caller.person?.signedWith;
        if (key && !(await issuer?.stillHas(key))) revoked.add(caller);
      }
      return revoked;
    },
  };
}

const unrevokedKeys = (db: Queryable) => query(db).selectFrom("keys").where("revokedAt", "is", null);
const unrevokedTokens = (db: Queryable) =>
  query(db).selectFrom("tokens as t").leftJoin("keys as k", "k.id", "t.keyId").where("k.revokedAt", "is", null);

async function readKey(db: Queryable, hash: Buffer): Promise<Caller | undefined> {
  const key = await unrevokedKeys(db)
    .select(["hash", "tenant", "name", "id as keyId", "scopes as rights", "roles", "agents"])
    .where("hash", "=", hash)
    .executeTakeFirst();
  return key && { ...key, person: null, conversation: null, expiresAt: Infinity };
}

async function readToken(db: Queryable, hash: Buffer, { auth, oidc }: Access): Promise<Caller | undefined> {
  const token = await unrevokedTokens(db)
    .select([
      "t.tenant",
      "t.agent",
      "t.contextId",
      "t.metadata",
      "t.expiresAt",
      "t.personId",
      "k.name",
      "k.id as keyId",
    ])
    .where("t.hash", "=", hash)
    .executeTakeFirst();
  if (!token) return undefined;
  // A token that no key made works only while its maker would be let in: a person, or anybody while keys are off.
  if (token.keyId === null && (token.personId === null ? auth !== "none" : !oidc)) return undefined;
  const { tenant, keyId, agent, contextId } = token;
  const conversation =
    agent !== null && contextId !== null ? { agent, contextId, metadata: token.metadata ?? {} } : null;
  return {
    hash,
    tenant,
    keyId,
    name: token.name ?? token.personId ?? LOCAL_CALLER.name,
    rights: [conversation ? "browser" : "queues"],
    roles: [],
    person: null,
    agents: conversation ? [conversation.agent] : [],
    conversation,
    madeBy: token.personId ?? undefined,
    expiresAt: Date.parse(token.expiresAt),
  };
}

/** Those of these hashes whose key or token still works, in hex. */
async function readValid(db: Queryable, hashes: Buffer[]): Promise<Set<string>> {
  const tokens = unrevokedTokens(db)
    .select("t.hash")
    .where("t.hash", "=", anyOf(hashes))
    .where("t.expiresAt", ">", new Date().toISOString());
  const rows = await unrevokedKeys(db).select("hash").where("hash", "=", anyOf(hashes)).unionAll(tokens).execute();
  return new Set(rows.map(({ hash }) => hash.toString("hex")));
}
