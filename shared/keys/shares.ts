import type { Caller } from "./caller.ts";

/** A count that a caller's requests or streams are part of. */
export interface Share {
  name: string;
  /** For a refusal to begin with. */
  who: string;
  most: number;
}

export interface Limits {
  tenant: number;
  user: number;
  /** For all the browser tokens of one. */
  conversation: number;
}

/**
 * Narrowest first. A person has at most half of what their
 * tenant has, together with the tokens that they made, so that nobody can use it all up.
 */
export function sharesOf({ tenant, conversation, person, madeBy, rights }: Caller, limits: Limits): Share[] {
  const shares: Share[] = [];
  const add = (who: string, id: string, most: number) =>
    shares.push({ name: JSON.stringify([who, tenant, id]), who, most });
  if (conversation) add("A conversation's browsers", conversation.contextId, limits.conversation);
  const personId = person?.id ?? madeBy;
  const half = Math.ceil(limits.tenant / 2);
  if (personId !== undefined) {
    if (rights.includes("user")) add("A user", personId, Math.min(limits.user, half));
    else add("A person", personId, half);
  }
  add("A tenant", "", limits.tenant);
  return shares;
}
