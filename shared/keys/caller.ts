import { Scope } from "../../sdk/client/access.ts";
import type { Metadata } from "../../sdk/client/schemas.ts";

/** The tenant of every row while authentication is off. */
export const DEFAULT_TENANT = "default";

/** A key's scopes, or the one thing that a token is for: a conversation in a `browser`, or the `queues` page. */
export type Right = Scope | "browser" | "queues";

export interface Conversation {
  agent: string;
  contextId: string;
  metadata: Metadata;
}

/** Who is asking. Every read and write is scoped to the tenant, and decisions are recorded under the name. */
export interface Caller {
  tenant: string;
  name: string;
  keyId: string | null;
  /** Of the key or token that it showed. */
  hash: Buffer | null;
  rights: Right[];
  /** The agents that it may send to, and whose task trees it sees. Null means every agent. */
  agents: string[] | null;
  /** All that a browser token reaches. */
  conversation: Conversation | null;
}

/** With no keys only programs on this machine get in, and they are all one caller. */
export const LOCAL_CALLER: Caller = {
  tenant: DEFAULT_TENANT,
  name: "local",
  keyId: null,
  hash: null,
  rights: Scope.options,
  agents: null,
  conversation: null,
};

export function mayUseAgent({ agents }: Pick<Caller, "agents">, agent: string): boolean {
  return agents?.includes(agent) ?? true;
}
