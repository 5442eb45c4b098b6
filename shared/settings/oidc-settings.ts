import { z } from "zod";
import { SetupError } from "../errors.ts";
import { hostOf } from "./allowed-hosts.ts";
import * as kinds from "./setting-kinds.ts";

const DEFAULT_ROLES_CLAIM = "roles";
const DEFAULT_SCOPES = "openid profile email";

/** The company's OIDC issuer, whose tokens are accepted beside keys. */
export interface OidcSettings {
  /** With no slash at its end. */
  issuer: string;
  /** A token must be for one of these. The console asks for the first. */
  audiences: string[];
  /** Without it, the console takes only keys. */
  clientId: string | undefined;
  /** The OAuth scopes that the console asks for, with spaces between them. */
  scopes: string;
  rolesClaim: string;
  /** Without it, everybody is in the default tenant. */
  tenantClaim: string | undefined;
}

/** Whoever can change an issuer's replies on their way can sign in as anybody. */
export function isTamperProof(url: URL): boolean {
  return url.protocol === "https:" || (url.protocol === "http:" && kinds.isLoopback(hostOf(url)));
}

const issuer = z
  .string()
  .refine(
    (value) => /^https?:\/\/[^?#@]+$/i.test(value) && URL.canParse(value) && isTamperProof(new URL(value)),
    "an https:// URL with no query, such as https://login.example.com/realms/acme. Only loopback may use http://",
  )
  // Providers show the address of the discovery document more often than the issuer's own.
  .transform((value) => value.replace(/(\/\.well-known\/openid-configuration)?\/*$/, ""));

const words = z
  .string()
  .transform((list) => list.split(/[,\s]+/).filter(Boolean))
  .refine((list) => list.length > 0, "one name, or several with commas between them");

export const OidcVariables = z.object({
  TASKFLEET_OIDC_ISSUER: issuer.optional(),
  TASKFLEET_OIDC_AUDIENCE: words.optional(),
  TASKFLEET_OIDC_CLIENT_ID: z.string().optional(),
  TASKFLEET_OIDC_SCOPES: words.optional(),
  TASKFLEET_OIDC_ROLES_CLAIM: z.string().optional(),
  TASKFLEET_OIDC_TENANT_CLAIM: z.string().optional(),
});

export function oidcSettings(env: z.infer<typeof OidcVariables>, hasKeys: boolean): OidcSettings | undefined {
  const given = OidcVariables.keyof().options.find((name) => env[name] !== undefined);
  if (!given) return undefined;
  const { TASKFLEET_OIDC_ISSUER: issuer, TASKFLEET_OIDC_AUDIENCE: audiences, TASKFLEET_OIDC_SCOPES: scopes } = env;
  if (!issuer) {
    throw new SetupError(`${given} is set, but TASKFLEET_OIDC_ISSUER is not. Set it to the "iss" of your tokens.`);
  }
  if (!audiences) {
    const fix = 'Set it to the "aud" of the tokens that are meant for this fleet, so that no others get in';
    throw new SetupError(`TASKFLEET_OIDC_ISSUER is set, but TASKFLEET_OIDC_AUDIENCE is not. ${fix}.`);
  }
  if (!hasKeys) {
    throw new SetupError(
      "TASKFLEET_OIDC_ISSUER is set, but nobody would be asked to sign in. Set TASKFLEET_AUTH=keys.",
    );
  }
  return {
    issuer,
    audiences,
    clientId: env.TASKFLEET_OIDC_CLIENT_ID,
    scopes: scopes ? [...new Set(["openid", ...scopes])].join(" ") : DEFAULT_SCOPES,
    rolesClaim: env.TASKFLEET_OIDC_ROLES_CLAIM ?? DEFAULT_ROLES_CLAIM,
    tenantClaim: env.TASKFLEET_OIDC_TENANT_CLAIM,
  };
}
