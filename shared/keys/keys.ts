import { v7, validate as isUuid } from "uuid";
import type { Scope } from "../../sdk/client/access.ts";
import type { Queryable } from "../db/postgres.ts";
import { hashOf, KEY_PREFIX, newCredential } from "./credentials.ts";

export interface Key {
  id: string;
  name: string;
  tenant: string;
  scopes: Scope[];
  /** Null means every agent. */
  agents: string[] | null;
  createdAt: Date;
  revokedAt: Date | null;
}

export interface NewKey {
  tenant: string;
  scopes: Scope[];
  agents?: string[];
  /** Default: the key's id. */
  name?: string;
}

const COLUMNS = `id, name, tenant, scopes, agents, created_at as "createdAt", revoked_at as "revokedAt"`;

/** The one time that the key itself is known. */
export async function createKey(db: Queryable, given: NewKey): Promise<{ id: string; key: string }> {
  const id = v7();
  const key = newCredential(KEY_PREFIX);
  await db.query(
    "insert into taskfleet.keys (id, hash, name, tenant, scopes, agents) values ($1, $2, $3, $4, $5, $6)",
    [id, hashOf(key), given.name ?? id, given.tenant, given.scopes, given.agents],
  );
  return { id, key };
}

export async function listKeys(db: Queryable, tenant?: string): Promise<Key[]> {
  const text = `select ${COLUMNS} from taskfleet.keys where tenant = coalesce($1, tenant) order by id`;
  return (await db.query<Key>(text, [tenant])).rows;
}

/** Takes the key's id, or the key itself, which is all that a leak shows. Revoking twice is no error. */
export async function revokeKey(db: Queryable, idOrKey: string): Promise<Key | undefined> {
  const { rows } = await db.query<Key>(
    `update taskfleet.keys set revoked_at = coalesce(revoked_at, now()) where id = $1 or hash = $2 returning ${COLUMNS}`,
    [isUuid(idOrKey) ? idOrKey : null, hashOf(idOrKey)],
  );
  return rows[0];
}
