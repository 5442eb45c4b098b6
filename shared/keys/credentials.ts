import { createHash, randomBytes } from "node:crypto";

/** They tell a key from a token, for us and for scanners of leaked secrets. */
export const KEY_PREFIX = "tfk_";
export const TOKEN_PREFIX = "tft_";

/** A token that is no good, or that cannot be checked just now. The message is fit for the caller, and holds none of it. */
export class CredentialError extends Error {
  override readonly name = "CredentialError";
  readonly code: "unauthorized" | "unavailable";

  constructor(code: CredentialError["code"], message: string) {
    super(message);
    this.code = code;
  }
}

export function newCredential(prefix: string): string {
  return prefix + randomBytes(32).toString("hex");
}

/** All that is stored of a key or a token. */
export function hashOf(credential: string): Buffer {
  return createHash("sha256").update(credential).digest();
}

/** The credential in an Authorization header. */
export function bearerOf(header: string | null | undefined): string | undefined {
  return /^\s*bearer\s+(\S+)\s*$/i.exec(header ?? "")?.[1];
}
