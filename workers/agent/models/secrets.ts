// A server can repeat a key in an error or in a reply, and those are logged, stored and shown.

const MASK = "[key]";

/** A shorter value is no secret, and masking it would garble an error. */
export const SHORTEST_SECRET = 8;

/** The name of a header or a parameter whose value is a credential. */
export const SECRET_NAME = /key|token|secret|auth/i;

/** The longest secret goes first, so that no part of it is left when a shorter one is inside it. */
export function maskSecrets(text: string, secrets: string[]): string {
  return secrets.toSorted((a, b) => b.length - a.length).reduce((rest, secret) => rest.replaceAll(secret, MASK), text);
}

/**
 * Masks whatever looks like a key, as when a provider quotes one with its middle starred out. Mask the known secrets
 * first: this may match only a part of one, and the rest could then no longer be found.
 */
export function maskKeyShapes(text: string): string {
  return text.replaceAll(/\bsk-[\w*-]{6,}/g, MASK);
}
