import { decodeJwt, decodeProtectedHeader, errors, jwtVerify, type JWSHeaderParameters, type JWTPayload } from "jose";
import { z } from "zod";
import { Scope } from "../../sdk/client/access.ts";
import { Identifier } from "../../sdk/client/requests.ts";
import { isTimezone, type OidcSettings } from "../settings/index.ts";
import { DEFAULT_TENANT, type Caller, type Person } from "./caller.ts";
import { CredentialError } from "./credentials.ts";
import { isSameIssuer, type Issuer } from "./issuer.ts";

/** Only those with a public key. With HS256, anybody could sign with the key that the issuer publishes. */
const ALGORITHM = /^([RPE]S(256|384|512)|EdDSA|Ed25519)$/;
/** How far the issuer's clock may be ahead. A token's end gets no such leeway, so that nothing outlasts it. */
const SKEW_SECONDS = 120;
/** Some issuers say "never" with a number that is too large for a date. */
const LAST_TIME_MS = Date.UTC(9999, 0);

const refused = (why: string): CredentialError => new CredentialError("unauthorized", `The token ${why}`);

export function isJwt(credential: string): boolean {
  return /^[\w-]+\.[\w-]+\.[\w-]*$/.test(credential);
}

/** The person whose token this is. Throws a `CredentialError` if it is no good, or cannot be checked. */
export async function identifyPerson(issuer: Issuer, settings: OidcSettings, token: string): Promise<Caller> {
  const { header, claims } = decode(token);
  // What needs no key comes first, so that a stray token neither waits for the issuer nor causes a read.
  const { alg = "", kid } = header;
  if (!ALGORITHM.test(alg)) throw refused("must be signed with one of the issuer's public keys, as RS256 is");
  if (!isSameIssuer(settings.issuer, claims.iss)) throw refused(`is not from the issuer ${settings.issuer}`);
  if (![claims.aud].flat().some((audience) => audience && settings.audiences.includes(audience))) {
    throw refused(`is not for the audience ${settings.audiences.join(" or ")}`);
  }
  if (typeof claims.exp !== "number" || !Number.isFinite(claims.exp)) throw refused('has no end: it needs "exp"');
  const expiresAt = Math.min(claims.exp * 1_000, LAST_TIME_MS);
  if (expiresAt <= Date.now()) throw refused("has expired");
  // A notice that somebody has signed out is signed as their ID token is.
  if ("events" in claims) throw refused("tells of an event, and signs nobody in");

  await verify(issuer, token, header);
  const person = { ...personOf(claims), signedWith: { alg, kid } };
  const tenant = tenantOf(claims, settings.tenantClaim);
  const roles = namesIn(claimAt(claims, settings.rolesClaim));
  // Whoever manages one tenant's roles must not be able to hand out rights over all tenants.
  const granted = roles.filter((role) => tenant === DEFAULT_TENANT || role !== "taskfleet:deployment");
  const scopes = Scope.options.filter((scope) => granted.includes(`taskfleet:${scope}`));
  return {
    tenant,
    name: person.id,
    keyId: null,
    hash: null,
    rights: scopes.length > 0 ? scopes : ["user"],
    roles,
    person,
    agents: null,
    conversation: null,
    expiresAt,
  };
}

function decode(token: string): { header: JWSHeaderParameters; claims: JWTPayload } {
  try {
    return { header: decodeProtectedHeader(token), claims: decodeJwt(token) };
  } catch {
    throw refused("is not a JWT");
  }
}

async function verify(issuer: Issuer, token: string, header: JWSHeaderParameters): Promise<void> {
  for (const key of await issuer.keysFor(header)) {
    try {
      await jwtVerify(token, key, { clockTolerance: SKEW_SECONDS });
      return;
    } catch (error) {
      if (!(error instanceof errors.JWTClaimValidationFailed)) continue;
      throw refused(error.reason === "check_failed" ? "is not valid yet" : `has a bad "${error.claim}"`);
    }
  }
  throw refused("is not signed with a key of the issuer");
}

const Text = z.string().trim().pipe(Identifier).optional().catch(undefined);
const Profile = z.object({ name: Text, preferred_username: Text, email: Text, zoneinfo: Text });

function personOf(claims: JWTPayload): Person {
  const id = Identifier.safeParse(claims.sub).data;
  if (id === undefined) throw refused('names nobody: it needs a "sub" of 1 to 256 characters');
  const { name, preferred_username: username, email, zoneinfo } = Profile.parse(claims);
  // Many issuers let people type any address. Cognito sends its flag as text.
  const isVerified = claims.email_verified === true || claims.email_verified === "true";
  const metadata = {
    userId: id,
    ...(email && isVerified && { email }),
    ...(name && { name }),
    ...(zoneinfo && isTimezone(zoneinfo) && { timezone: zoneinfo }),
  };
  return { id, label: name ?? username ?? email ?? id, metadata };
}

function tenantOf(claims: JWTPayload, claim: string | undefined): string {
  if (claim === undefined) return DEFAULT_TENANT;
  const value = claimAt(claims, claim);
  // Keycloak gives a person's organizations as a list, or as an object's keys.
  const [only, ...others] = Array.isArray(value) || !isObject(value) ? [value].flat() : Object.keys(value);
  const tenant = z.union([Identifier, z.int().transform(String)]).safeParse(only).data;
  if (!tenant?.trim() || others.length > 0) throw refused(`must name one tenant in its claim "${claim}"`);
  return tenant;
}

/** Follows a dotted path. A name may hold dots itself, as Auth0's URLs do, so the longest that exists is taken. */
function claimAt(claims: unknown, path: string): unknown {
  if (!isObject(claims)) return undefined;
  if (Object.hasOwn(claims, path)) return claims[path];
  for (let dot = path.lastIndexOf("."); dot > 0; dot = path.lastIndexOf(".", dot - 1)) {
    const name = path.slice(0, dot);
    if (Object.hasOwn(claims, name)) return claimAt(claims[name], path.slice(dot + 1));
  }
  return undefined;
}

/** Roles come as a list, as one text with spaces or commas between them, or from Zitadel as an object's keys. */
function namesIn(value: unknown): string[] {
  const items = typeof value === "string" ? value.split(/[\s,]+/) : [value].flat();
  const names = items.flatMap((item) => (isObject(item) ? Object.keys(item).filter((name) => item[name]) : [item]));
  return [...new Set(names.flatMap((name) => Identifier.safeParse(name).data ?? []))];
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}
