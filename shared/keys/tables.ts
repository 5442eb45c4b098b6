import type { Scope } from "../../sdk/client/access.ts";
import { Metadata } from "../../sdk/client/schemas.ts";
import { column, queryBuilder, table } from "../db/index.ts";

const { uuid, text, time, typed, json, oneOf, orNull, withDefault } = column;
const hash = typed<Buffer>("bytea");

export const keys = table("keys", {
  id: uuid,
  hash,
  name: text,
  tenant: text,
  scopes: typed<Scope[]>("text[]"),
  agents: orNull(typed<string[]>("text[]")),
  roles: withDefault(typed<string[]>("text[]")),
  createdAt: withDefault(time),
  revokedAt: orNull(time),
});

export const tokens = table("tokens", {
  hash,
  keyId: orNull(uuid),
  personId: orNull(text),
  tenant: text,
  agent: orNull(text),
  contextId: orNull(text),
  metadata: orNull(json<Metadata>()),
  expiresAt: time,
});

/** The random values that the migrations made, for a fleet whose settings give none. */
export const secrets = table("secrets", { name: oneOf<"tools" | "webhooks">(), value: text });

export const query = queryBuilder<typeof keys | typeof tokens | typeof secrets>();
