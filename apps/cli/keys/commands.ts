import { addKey, readKeys, withdrawKey, type Key, type NewKey } from "../../launcher/keys.ts";
import { localTime, note, print, printJson, printPage } from "../client/print.ts";

export async function createKeyCommand({ json, ...given }: NewKey & { json?: boolean }): Promise<void> {
  const { id, key, unknownAgents } = await addKey(process.env, given);
  if (unknownAgents.length > 0) note(`Warning: no agent is registered as ${unknownAgents.join(" or ")}.`);
  if (given.roles && !given.scopes.includes("approve")) {
    note('Warning: this key can decide nothing, whatever its roles. That needs "approve" among its --scopes.');
  }
  if (json) return printJson({ id, key });
  note(`Created key ${id}, for the tenant ${given.tenant} with ${given.scopes.join(", ")}. It is not shown again:`);
  print(key);
}

export async function listKeysCommand({ tenant, json }: { tenant?: string; json?: boolean }): Promise<void> {
  const items = await readKeys(process.env, tenant);
  if (json) return printJson({ items });
  printPage<Key>({ items, nextCursor: null }, "No keys.", {
    ID: ({ id }) => id,
    TENANT: (key) => key.tenant,
    SCOPES: ({ scopes }) => scopes.join(","),
    ROLES: ({ roles }) => roles.join(",") || "none",
    AGENTS: ({ agents }) => agents?.join(",") ?? "all",
    CREATED: ({ createdAt }) => localTime(createdAt.toISOString()),
    REVOKED: ({ revokedAt }) => (revokedAt ? localTime(revokedAt.toISOString()) : "no"),
    NAME: ({ id, name }) => (name === id ? "" : name),
  });
}

export async function revokeKeyCommand(idOrKey: string, { json }: { json?: boolean }): Promise<void> {
  const key = await withdrawKey(process.env, idOrKey.trim());
  if (key) return json ? printJson(key) : print(`Key ${key.id} is revoked. Every replica refuses it within seconds.`);
  // What was given is not repeated, since it may be a key.
  const message = 'There is no such key: "taskfleet keys list" shows their ids';
  if (json) printJson({ error: { code: "not_found", message } });
  note(message);
  process.exitCode = 1;
}
