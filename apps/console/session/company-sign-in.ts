import { decodeJwt, type JWTPayload } from "jose";
import * as oauth from "oauth4webapi";
import { z } from "zod";
import { SignInProvider } from "../../../sdk/client/access.ts";
import { readStored, writeStored } from "./stored.ts";

// Signing in at the company's OIDC provider, as a public client, by authorization code with PKCE. The tokens are kept for
// this tab alone, since a refresh token that two tabs used would be taken for a stolen one.

const PATIENCE_MS = 10_000;
/** A token is renewed this long before its end, or halfway through if it is a short one. */
const RENEW_AHEAD_MS = 60_000;
const PAUSE_MS = 1_000;

/** What a tab has to remember while it is away at the provider. */
const Attempt = z.object({
  provider: SignInProvider,
  state: z.string(),
  nonce: z.string(),
  verifier: z.string(),
  hash: z.string(),
});

/** Its times are by this browser's clock, which may be wrong. */
const Grant = z.object({
  provider: SignInProvider,
  subject: z.string(),
  /** What the gateway is shown. */
  token: z.string(),
  idToken: z.string(),
  refreshToken: z.string().optional(),
  renewAt: z.number(),
  endsAt: z.number(),
});
type Grant = z.infer<typeof Grant>;

const readGrant = (): Grant | undefined => readStored(sessionStorage, "grant", Grant);
const keepGrant = (grant: Grant | undefined): void => writeStored(sessionStorage, "grant", grant);

/** The console's own address, with whatever path a proxy has put it under. */
export const ownUrl = (): string => new URL(".", location.href).href;

export async function beginSignIn(provider: SignInProvider): Promise<void> {
  if (!isSecureContext) throw new Error("Signing in needs the console to be served over HTTPS, or on localhost.");
  const { server, clientId, scope, audiences } = provider;
  const attempt = {
    provider,
    state: oauth.generateRandomState(),
    nonce: oauth.generateRandomNonce(),
    verifier: oauth.generateRandomCodeVerifier(),
    hash: location.hash,
  };
  const query = {
    response_type: "code",
    client_id: clientId,
    redirect_uri: ownUrl(),
    scope,
    state: attempt.state,
    nonce: attempt.nonce,
    code_challenge: await oauth.calculatePKCECodeChallenge(attempt.verifier),
    code_challenge_method: "S256",
    // Without it, Auth0 gives an access token that is no JWT.
    audience: audiences.find((audience) => audience !== clientId),
  };
  writeStored(sessionStorage, "attempt", attempt);
  leaveFor(server.authorization_endpoint, query);
}

/** If the provider has just sent this tab back: resolves once the person is signed in, or else with the reason. */
export function finishSignIn(): Promise<Error | null> | null {
  const reply = new URLSearchParams(location.search);
  if (!reply.has("code") && !reply.has("error")) return null;
  const attempt = readStored(sessionStorage, "attempt", Attempt);
  writeStored(sessionStorage, "attempt", undefined);
  history.replaceState(null, "", ownUrl() + (attempt?.hash ?? ""));
  return redeem(reply, attempt).then(() => null, explain);
}

async function redeem(reply: URLSearchParams, attempt: z.infer<typeof Attempt> | undefined): Promise<void> {
  if (attempt?.state !== reply.get("state")) throw new Error("That sign-in did not begin in this tab. Try again.");
  const { provider, state, nonce, verifier } = attempt;
  const { server, client, options } = partiesOf(provider);
  const code = oauth.validateAuthResponse(server, client, reply, state);
  const response = await oauth.authorizationCodeGrantRequest(
    server,
    client,
    oauth.None(),
    code,
    ownUrl(),
    verifier,
    options,
  );
  keepGrant(
    grantOf(provider, await oauth.processAuthorizationCodeResponse(server, client, response, { expectedNonce: nonce })),
  );
}

export const isSignedIn = (): boolean => readGrant() !== undefined;
export const forgetSignIn = (): void => keepGrant(undefined);

/** Gives the person's token for each request, and renews it in time. Only a request whose token has ended waits for that. */
export function createTokenSource(): (refused?: string) => Promise<string> {
  let renewing: Promise<void> | undefined;

  function renewOnce(grant: Grant): Promise<void> {
    // For a moment the outcome stands, so that a provider in trouble is not asked once for every request.
    return (renewing ??= renew(grant)
      .catch((error: unknown) => Promise.reject(explain(error)))
      .finally(() => setTimeout(() => (renewing = undefined), PAUSE_MS)));
  }

  return async (refused) => {
    const grant = readGrant();
    if (grant?.refreshToken !== undefined) {
      if (grant.token === refused || Date.now() >= grant.endsAt) await renewOnce(grant);
      // If this fails, a request that has to wait for a renewal reports the cause.
      else if (Date.now() >= grant.renewAt) renewOnce(grant).catch(() => {});
    }
    return readGrant()?.token ?? "";
  };
}

async function renew(before: Grant): Promise<void> {
  const { provider, refreshToken = "" } = before;
  const { server, client, options } = partiesOf(provider);
  const response = await oauth.refreshTokenGrantRequest(server, client, oauth.None(), refreshToken, options);
  if (response.status >= 500 || response.status === 429) throw new Error(`The provider answered ${response.status}.`);
  // Any other failure is for good: the token then runs out, and the person is asked to sign in again.
  const grant = await oauth
    .processRefreshTokenResponse(server, client, response)
    .then((tokens) => grantOf(provider, tokens, before))
    .catch(() => ({ ...before, refreshToken: undefined }));
  // They may have signed out meanwhile.
  if (readGrant()?.token === before.token) keepGrant(grant);
}

/** Forgets the tokens at once, and then ends the session at the provider too, as far as that has a way. */
export async function signOutOfProvider(): Promise<void> {
  const grant = readGrant();
  forgetSignIn();
  if (!grant) return;
  const { provider, refreshToken, idToken } = grant;
  const { server, client, options } = partiesOf(provider);
  if (refreshToken && server.revocation_endpoint) {
    await oauth.revocationRequest(server, client, oauth.None(), refreshToken, options).catch(() => {});
  }
  if (!server.end_session_endpoint) return;
  // An address ends up in logs, so it gets no token that the gateway would accept.
  const hint = isFor(provider, idToken) ? undefined : idToken;
  leaveFor(server.end_session_endpoint, {
    client_id: provider.clientId,
    post_logout_redirect_uri: ownUrl(),
    id_token_hint: hint,
  });
}

function grantOf(provider: SignInProvider, tokens: oauth.TokenEndpointResponse, before?: Grant): Grant {
  const {
    access_token: accessToken,
    id_token: idToken = before?.idToken ?? "",
    expires_in: seconds = Infinity,
  } = tokens;
  const subject = oauth.getValidatedIdTokenClaims(tokens)?.sub ?? before?.subject ?? "";
  if (before && subject !== before.subject) throw new Error("The provider renewed another person's token.");
  // Where the audience is the client's id, the access token is often for the provider's own API.
  const token = !isFor(provider, accessToken) && isFor(provider, idToken) ? idToken : accessToken;
  if (!claimsOf(token)) {
    throw new Error(
      `The provider gave no JWT for the audience ${provider.audiences.join(" or ")}. Check TASKFLEET_OIDC_AUDIENCE.`,
    );
  }
  const now = Date.now();
  const { iat = now / 1_000, exp = iat } = claimsOf(token) ?? {};
  const lifeMs = Math.min(exp - iat, seconds) * 1_000;
  const refreshToken = tokens.refresh_token ?? before?.refreshToken;
  const renewAt = now + lifeMs - Math.min(RENEW_AHEAD_MS, lifeMs / 2);
  return { provider, subject, token, idToken, refreshToken, renewAt, endsAt: now + lifeMs };
}

/** Unverified, and read only to choose a token and to time its renewal. The gateway verifies it. */
function claimsOf(token: string): JWTPayload | undefined {
  try {
    return decodeJwt(token);
  } catch {
    return undefined;
  }
}

function isFor({ audiences }: SignInProvider, token: string): boolean {
  return [claimsOf(token)?.aud].flat().some((audience) => audience !== undefined && audiences.includes(audience));
}

function partiesOf({ server, clientId }: SignInProvider) {
  // The gateway passes on plain HTTP endpoints only if they are on loopback.
  const options = { signal: () => AbortSignal.timeout(PATIENCE_MS), [oauth.allowInsecureRequests]: true };
  // An ID token comes straight from the provider, with our nonce. A wrong clock here is no reason to refuse it.
  const client: oauth.Client = { client_id: clientId, [oauth.clockTolerance]: 86_400 };
  return { server, client, options };
}

function leaveFor(endpoint: string, query: Record<string, string | undefined>): void {
  const url = new URL(endpoint);
  for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, value);
  location.assign(url);
}

function explain(cause: unknown): Error {
  if (cause instanceof oauth.AuthorizationResponseError || cause instanceof oauth.ResponseBodyError) {
    const { error, error_description: description } = cause;
    return new Error(`The provider refused: ${description ? `${description} (${error})` : error}`, { cause });
  }
  // A browser does not tell a page whether the server was away, or has refused its origin.
  if (cause instanceof TypeError || cause instanceof DOMException) {
    return new Error(`The provider did not answer, or does not allow requests from ${location.origin}.`, { cause });
  }
  return cause instanceof Error ? cause : new Error(String(cause));
}
