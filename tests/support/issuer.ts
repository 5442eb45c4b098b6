import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import { readSettings } from "../../shared/settings/index.ts";

/** A claim that is `undefined` is left out. */
export type Claims = Record<string, unknown>;

export const AUDIENCE = "taskfleet";
export const inSeconds = (seconds: number): number => Math.floor(Date.now() / 1_000) + seconds;

export async function newSigningKey(alg = "ES256", kid: string = randomUUID()) {
  const { privateKey, publicKey } = await generateKeyPair(alg);
  return { alg, kid, privateKey, jwk: { ...(await exportJWK(publicKey)), kid, use: "sig" } };
}
export type SigningKey = Awaited<ReturnType<typeof newSigningKey>>;

export type TestIssuer = Awaited<ReturnType<typeof startIssuer>>;

/** An OIDC issuer on loopback, with discovery and keys, that signs whatever it is asked to. */
export async function startIssuer({ path = "" } = {}) {
  const state = {
    /** Those that it publishes. The first signs. */
    keys: [await newSigningKey()],
    answers: "well" as "well" | "with 500" | "with a page" | "never",
    /** Put over its discovery document. */
    discovery: {} as Claims,
    requests: 0,
  };
  const server = createServer((request, response) => {
    state.requests++;
    if (state.answers === "never") return;
    if (state.answers === "with 500") return void response.writeHead(500).end();
    if (state.answers === "with a page") return void response.end("<h1>Back soon</h1>");
    const endpoints = { authorization_endpoint: `${origin}/authorize`, token_endpoint: `${origin}/token` };
    const discovery = { issuer: url, jwks_uri: `${origin}/keys`, ...endpoints, ...state.discovery };
    const body = {
      [`${path.replace(/\/$/, "")}/.well-known/openid-configuration`]: discovery,
      "/keys": { keys: state.keys.map(({ jwk }) => jwk) },
    }[request.url!];
    response.writeHead(body ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const origin: string = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const url: string = origin + path;
  const env = { TASKFLEET_AUTH: "keys", TASKFLEET_OIDC_ISSUER: url, TASKFLEET_OIDC_AUDIENCE: AUDIENCE };

  const complete = (claims: Claims) => ({ iss: url, aud: AUDIENCE, sub: "ada", exp: inSeconds(3_600), ...claims });
  const token = (claims: Claims = {}, { alg, kid, privateKey }: SigningKey = state.keys[0]!) =>
    new SignJWT(complete(claims)).setProtectedHeader({ alg, kid }).sign(privateKey);

  return {
    url,
    state,
    /** For a fleet in processes of its own. */
    env,
    /** For a fleet in this process. */
    settings(more: Record<string, string> = {}) {
      const { auth, oidc } = readSettings({ ...env, ...more });
      return { auth, oidc };
    },
    token,
    expired: (claims: Claims = {}) => token({ ...claims, exp: inSeconds(-600) }),
    unsigned: async (claims: Claims = {}) => new UnsecuredJWT(complete(claims)).encode(),
    wrongAudience: (claims: Claims = {}) => token({ ...claims, aud: "another-service" }),
    wrongIssuer: (claims: Claims = {}) => token({ ...claims, iss: `${origin}/another-issuer` }),
    /** It names the issuer's key, and is signed with another. */
    forged: async (claims: Claims = {}) => token(claims, await newSigningKey(state.keys[0]!.alg, state.keys[0]!.kid)),
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}
