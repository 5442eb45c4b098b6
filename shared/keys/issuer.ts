import { setTimeout as sleep } from "node:timers/promises";
import { createLocalJWKSet, errors, type CryptoKey, type JWSHeaderParameters } from "jose";
import { z } from "zod";
import { causeOf, describeIssues } from "../errors.ts";
import type { Log } from "../log.ts";
import { isTamperProof } from "../settings/index.ts";
import { CredentialError } from "./credentials.ts";

/** After this long, keys that are in use are read again in the background, so that no request waits for them. */
const REFRESH_MS = 30_000;
/** The longest that a key still works after the issuer has withdrawn it. */
const TRUST_MS = 60_000;
/** The least time between two reads, however many tokens name keys that do not exist. */
const GAP_MS = 1_000;
const TIMEOUT_MS = 3_000;
const DISCOVERY_MS = 3_600_000;

const Endpoint = z.string().refine((url) => URL.canParse(url) && isTamperProof(new URL(url)), "Must be an https URL");

/** An issuer that only signs tokens for programs has no endpoints for a browser. */
const Discovery = z.object({
  issuer: z.string(),
  jwks_uri: Endpoint,
  authorization_endpoint: Endpoint.optional().catch(undefined),
  token_endpoint: Endpoint.optional().catch(undefined),
  revocation_endpoint: Endpoint.optional().catch(undefined),
  end_session_endpoint: Endpoint.optional().catch(undefined),
  authorization_response_iss_parameter_supported: z.boolean().optional().catch(undefined),
});
export type Discovery = z.infer<typeof Discovery>;

const KeySet = z.object({ keys: z.array(z.looseObject({ kty: z.string() })) });

/**
 * What an OIDC issuer publishes, as this process last read it. jose's own remote key set is not used, because it fails
 * in an outage once its copy is old, and refuses a new key for as long as it cools down.
 */
export interface Issuer {
  /** The keys that may have signed a token with this header. Throws if only the issuer could tell, and it is away. */
  keysFor(header: JWSHeaderParameters): Promise<CryptoKey[]>;
  /** Whether such a key was there at the last read. It does not wait for the issuer. */
  stillHas(header: JWSHeaderParameters): Promise<boolean>;
  /** Throws if the issuer has never answered, and does not now. */
  discover(): Promise<Discovery>;
  /** The same, if it is at hand. */
  discovered(): Discovery | undefined;
}

export function createIssuer(url: string, log: Log): Issuer {
  let discovery: Discovery | undefined;
  let discoveredAt = -Infinity;
  let keySet = createLocalJWKSet({ keys: [] });
  let last = { startedAt: -Infinity, failed: false };
  let reading: Promise<void> | undefined;

  async function rediscover(signal: AbortSignal): Promise<Discovery> {
    discovery = await readDiscovery(url, signal);
    discoveredAt = performance.now();
    return discovery;
  }

  /** It never rejects, and a failure leaves the known keys in place. */
  async function read(): Promise<void> {
    const earlyMs = last.startedAt + GAP_MS - performance.now();
    if (earlyMs > 0) await sleep(Math.min(earlyMs, GAP_MS));
    const startedAt = performance.now();
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    // After a failure the keys may have moved. Those at the known address do not wait for the answer.
    if (discovery && (last.failed || startedAt - discoveredAt > DISCOVERY_MS)) rediscover(signal).catch(() => {});
    try {
      const { jwks_uri: keysUrl } = discovery ?? (await rediscover(signal));
      keySet = createLocalJWKSet(await readJson(keysUrl, KeySet, signal));
      if (last.failed) log.info({ issuer: url }, "the OIDC issuer answers again");
      last = { startedAt, failed: false };
    } catch (error) {
      if (!last.failed) log.warn({ issuer: url, cause: causeOf(error) }, "the OIDC issuer's keys could not be read");
      last = { startedAt, failed: true };
    }
  }

  function readOnce(): Promise<void> {
    return (reading ??= read().finally(() => (reading = undefined)));
  }

  const ageMs = (): number => performance.now() - last.startedAt;

  async function known(header: JWSHeaderParameters): Promise<CryptoKey[]> {
    if (ageMs() >= REFRESH_MS) void readOnce();
    try {
      return [await keySet(header)];
    } catch (error) {
      const keys: CryptoKey[] = [];
      if (error instanceof errors.JWKSMultipleMatchingKeys) for await (const key of error) keys.push(key);
      // Otherwise no key matches, or the one that does cannot be used.
      return keys;
    }
  }

  const unavailable = (): CredentialError =>
    new CredentialError("unavailable", `The OIDC issuer ${url} is unavailable: try again soon`);

  return {
    async keysFor(header) {
      const askedAt = performance.now();
      if (ageMs() >= TRUST_MS) await readOnce();
      for (;;) {
        const keys = await known(header);
        if (keys.length > 0) return keys;
        // Only a read that began after the token came can show that its key does not exist.
        if (last.startedAt < askedAt) await readOnce();
        else if (last.failed) throw unavailable();
        else return [];
      }
    },
    stillHas: async (header) => (await known(header)).length > 0,
    async discover() {
      if (!discovery) await readOnce();
      else if (ageMs() >= REFRESH_MS) void readOnce();
      if (!discovery) throw unavailable();
      return discovery;
    },
    discovered: () => discovery,
  };
}

/** Auth0's name ends in a slash, which people leave out. Google's tokens may leave out the scheme. */
export function isSameIssuer(url: string, named: string | undefined): boolean {
  if (url === "https://accounts.google.com" && named === "accounts.google.com") return true;
  return named === url || named === `${url}/`;
}

async function readDiscovery(url: string, signal: AbortSignal): Promise<Discovery> {
  const discovery = await readJson(`${url}/.well-known/openid-configuration`, Discovery, signal);
  if (isSameIssuer(url, discovery.issuer)) return discovery;
  throw new Error(`It calls itself ${discovery.issuer}: set TASKFLEET_OIDC_ISSUER to that`);
}

async function readJson<T>(url: string, shape: z.ZodType<T>, signal: AbortSignal): Promise<T> {
  // A redirect could lead to plain HTTP.
  const response = await fetch(url, { signal, redirect: "manual", headers: { accept: "application/json" } });
  if (response.status !== 200) {
    await response.body?.cancel();
    throw new Error(`${url} answered ${response.status}`);
  }
  const { data, error } = shape.safeParse(await response.json());
  if (error) throw new Error(`${url} is not what OIDC describes: ${describeIssues(error)}`);
  return data;
}
