import { createRegistry } from "../../shared/agents/index.ts";
import type { Queryable } from "../../shared/db/index.ts";
import { createKey, listKeys, revokeKey, type Key, type NewKey } from "../../shared/keys/index.ts";
import type { Environment } from "../../shared/settings/index.ts";
import { withDatabase } from "./launch.ts";

// Keys are managed on the database itself: the first one has to come from somewhere, and no leaked key can make another.

export type { Key, NewKey };

/** `unknownAgents` are on the key's list and not registered: a typo, or agents that are yet to be deployed. */
export function addKey(environment: Environment, given: NewKey) {
  return withDatabase(environment, async (db) => ({
    unknownAgents: await unknownAgents(db, given.agents ?? []),
    ...(await createKey(db, given)),
  }));
}

export function readKeys(environment: Environment, tenant: string | undefined): Promise<Key[]> {
  return withDatabase(environment, (db) => listKeys(db, tenant));
}

export function withdrawKey(environment: Environment, idOrKey: string): Promise<Key | undefined> {
  return withDatabase(environment, (db) => revokeKey(db, idOrKey));
}

async function unknownAgents(db: Queryable, names: string[]): Promise<string[]> {
  const known = await createRegistry(db).agents();
  return names.filter((name) => !known.some((agent) => agent.name === name));
}
