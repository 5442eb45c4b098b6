import { v7, validate as isUuid } from "uuid";
import type { Scope } from "../../sdk/client/access.ts";
import { NOW, type Queryable, type RowOf } from "../db/index.ts";
import { hashOf, KEY_PREFIX, newCredential } from "./credentials.ts";
import { keys, query, secrets } from "./tables.ts";

export interface Key {
  id: string;
  name: string;
  tenant: string;
  scopes: Scope[];
  roles: string[];
  /** Null means every agent. */
  agents: string[] | null;
  createdAt: Date;
  revokedAt: Date | null;
}

export interface NewKey {
  tenant: string;
  scopes: Scope[];
  /** With the scope `approve`, it may decide the approvals of these. */
  roles?: string[];
  agents?: string[];
  /** Default: the key's id. */
  name?: string;
}

const SHOWN = ["id", "name", "tenant", "scopes", "roles", "agents", "createdAt", "revokedAt"] as const;

/** The one time that the key itself is known. */
export async function createKey(db: Queryable, given: NewKey): Promise<{ id: string; key: string }> {
  const id = v7();
  const key = newCredential(KEY_PREFIX);
  const { name = id, tenant, scopes, roles, agents } = given;
  await query(db)
    .insertInto("keys")
    .values({ id, hash: hashOf(key), name, tenant, scopes, roles, agents })
    .execute();
  return { id, key };
}

export async function listKeys(db: Queryable, tenant?: string): Promise<Key[]> {
  const keys = query(db)
    .selectFrom("keys")
    .select(SHOWN)
    .where((eb) => eb.and({ tenant }))
    .orderBy("id");
  return (await keys.execute()).map(withDates);
}

/** Takes the key's id, or the key itself, which is all that a leak shows. Revoking twice is no error. */
export async function revokeKey(db: Queryable, idOrKey: string): Promise<Key | undefined> {
  const key = await query(db)
    .updateTable("keys")
    .set(({ fn }) => ({ revokedAt: fn.coalesce("revokedAt", NOW) }))
    .where((eb) => (isUuid(idOrKey) ? eb("id", "=", idOrKey) : eb("hash", "=", hashOf(idOrKey))))
    .returning(SHOWN)
    .executeTakeFirst();
  return key && withDates(key);
}

function withDates(key: Pick<RowOf<typeof keys.columns>, keyof Key>): Key {
  return {
    ...key,
    createdAt: new Date(key.createdAt),
    revokedAt: key.revokedAt === null ? null : new Date(key.revokedAt),
  };
}

/** What workers show to the tool service, unless TASKFLEET_TOOLS_TOKEN is set. */
export function readToolsToken(db: Queryable): Promise<string | undefined> {
  return readSecret(db, "tools");
}

/** The webhook secret that one tenant at most begins with: the setting, or else the one that the migration made. */
export async function readOriginalSecret(db: Queryable, setting: string | undefined): Promise<string> {
  const secret = setting ?? (await readSecret(db, "webhooks"));
  if (secret !== undefined) return secret;
  throw new Error("taskfleet.secrets has lost the webhook secret: set TASKFLEET_WEBHOOK_SECRET");
}

async function readSecret(db: Queryable, name: RowOf<typeof secrets.columns>["name"]): Promise<string | undefined> {
  return (await query(db).selectFrom("secrets").select("value").where("name", "=", name).executeTakeFirst())?.value;
}
