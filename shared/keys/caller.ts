import { Scope } from "../../sdk/client/access.ts";
import type { Actor, Metadata } from "../../sdk/client/schemas.ts";

/** The tenant of every row while authentication is off. */
export const DEFAULT_TENANT = "default";

/**
 * A scope, or the one thing that a token is for: a conversation in a `browser`, or the `queues` page. A person who has
 * signed in and has no scope is a `user`.
 */
export type Right = Scope | "browser" | "queues" | "user";

/** Somebody whom the company's OIDC issuer vouches for. */
export interface Person {
  /** The subject of their token. */
  id: string;
  /** For others to read. It may change, and need not be unique. */
  label: string;
  /** What a user's tasks are given, from the token. */
  metadata: Metadata;
  /** The issuer's key that their token names, so that their streams end if it is withdrawn. */
  signedWith?: { alg: string; kid: string | undefined };
}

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
  /** An approval may ask for one of these. */
  roles: string[];
  person: Person | null;
  /** The agents that it may send to, and whose task trees it sees. Null means every agent. */
  agents: string[] | null;
  /** All that a browser token reaches. */
  conversation: Conversation | null;
  /** The subject of the person who made its token, against whose limits it counts. */
  madeBy?: string | undefined;
  /** When its token ends, in milliseconds since 1970. For a key it is `Infinity`. */
  expiresAt: number;
}

/** With no keys only programs on this machine get in, and they are all one caller. */
export const LOCAL_CALLER: Caller = {
  tenant: DEFAULT_TENANT,
  name: "local",
  keyId: null,
  hash: null,
  rights: Scope.options,
  roles: [],
  person: null,
  agents: null,
  conversation: null,
  expiresAt: Infinity,
};

export function mayUseAgent({ agents }: Pick<Caller, "agents">, agent: string): boolean {
  return agents?.includes(agent) ?? true;
}

/** The id of a caller who is a user. */
export function userOf({ rights, person }: Partial<Caller>): string | undefined {
  return rights?.includes("user") ? person?.id : undefined;
}

/** Whether it is a browser token or a user, who reach only conversations of their own. */
export function isConfined({ rights, conversation }: Partial<Caller>): boolean {
  return Boolean(conversation ?? rights?.includes("user"));
}

/** Who a record says has sent a task, or made a decision. */
export function actorOf({ person, conversation, keyId, name }: Caller): Actor {
  if (person) return { kind: "person", id: person.id, name: person.label };
  return { kind: conversation ? "token" : keyId === null ? "local" : "key", id: keyId, name };
}
