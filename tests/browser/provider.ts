import { once } from "node:events";
import { createServer, request as forward, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";

export const AUDIENCE = "urn:taskfleet:test";
export const CLIENT_ID = "console";
const HOUR = 3_600;

/** What the provider knows of each person, by their subject. */
const PEOPLE: Record<string, { name: string; roles: string[] }> = {
  dana: { name: "Dana Scully", roles: ["taskfleet:tasks", "taskfleet:approve"] },
  fran: { name: "Fran Ledger", roles: ["finance"] },
  otto: { name: "Otto Operator", roles: ["taskfleet:deployment"] },
  uma: { name: "Uma User", roles: [] },
};

async function listen(): Promise<{ server: Server; url: string }> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { server, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

function close(server: Server) {
  server.close();
  server.closeAllConnections();
}

/** A proxy that serves a gateway under `/fleet/`, once it is told where that is. */
export async function startProxy() {
  const { server, url } = await listen();
  return {
    url: `${url}/fleet/`,
    serve(gatewayUrl: string) {
      server.on("request", (request, response) => {
        const { url: path = "", method, headers } = request;
        if (!path.startsWith("/fleet/")) return void response.writeHead(404).end();
        const onward = forward(gatewayUrl + path.slice("/fleet".length), { method, headers }, (reply) =>
          reply.pipe(response.writeHead(reply.statusCode!, reply.headers)),
        );
        request.pipe(onward.on("error", () => response.destroy()));
        response.on("close", () => onward.destroy());
      });
    },
    stop: () => close(server),
  };
}

/** oidc-provider on loopback. Every page is this file's own, since the package's load a font from the web. */
export async function startProvider(consoleUrls: string[]) {
  const { server, url } = await listen();
  const state = { tokenSeconds: HOUR, renewals: 0, revocations: 0, givesRefreshTokens: true };
  const { privateKey } = await generateKeyPair("RS256", { extractable: true });
  const page = (body: string) => `<!doctype html><title>Provider</title>${body}`;

  const provider = new Provider(url, {
    clients: [
      {
        client_id: CLIENT_ID,
        token_endpoint_auth_method: "none",
        grant_types: ["authorization_code", "refresh_token"],
        redirect_uris: consoleUrls,
        post_logout_redirect_uris: consoleUrls,
      },
    ],
    jwks: { keys: [await exportJWK(privateKey)] },
    cookies: { keys: ["for this test only"] },
    claims: { openid: ["sub"], profile: ["name", "roles"], email: ["email"] },
    conformIdTokenClaims: false,
    ttl: {
      AccessToken: () => state.tokenSeconds,
      IdToken: HOUR,
      RefreshToken: HOUR,
      Grant: HOUR,
      Session: HOUR,
      Interaction: HOUR,
    },
    findAccount: (_context, sub) => ({ accountId: sub, claims: () => ({ sub, ...PEOPLE[sub] }) }),
    extraTokenClaims: (_context, token) => ("accountId" in token ? PEOPLE[token.accountId] : undefined),
    issueRefreshToken: () => state.givesRefreshTokens,
    clientBasedCORS: (_context, origin) => consoleUrls.some((each) => new URL(each).origin === origin),
    renderError: (context, { error }) => void (context.body = page(error)),
    features: {
      devInteractions: { enabled: false },
      revocation: { enabled: true },
      resourceIndicators: {
        defaultResource: () => AUDIENCE,
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ scope: "", audience: AUDIENCE, accessTokenFormat: "jwt" }),
      },
      rpInitiatedLogout: {
        logoutSource(context, form) {
          context.body = page(`${form}<button form="op.logoutForm" name="logout" value="yes">End the session</button>`);
        },
        postLogoutSuccessSource: (context) => void (context.body = page("Signed out")),
      },
    },
  });
  provider.on("grant.success", ({ oidc }) => oidc.params?.grant_type === "refresh_token" && state.renewals++);
  provider.on("refresh_token.destroyed", () => state.revocations++);

  async function interact(request: IncomingMessage, response: ServerResponse) {
    if (request.method === "GET") {
      const buttons = [...Object.keys(PEOPLE), "nobody"].map(
        (sub) => `<button name="sub" value="${sub}">${sub}</button>`,
      );
      return void response
        .writeHead(200, { "content-type": "text/html" })
        .end(page(`<form method="post">${buttons.join("")}</form>`));
    }
    const accountId = new URLSearchParams(await text(request)).get("sub")!;
    if (!PEOPLE[accountId]) {
      return provider.interactionFinished(request, response, {
        error: "access_denied",
        error_description: "Not one of ours",
      });
    }
    const grant = new provider.Grant({ accountId, clientId: CLIENT_ID });
    grant.addOIDCScope("openid profile email");
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  }

  const serve = provider.callback();
  server.on(
    "request",
    (request, response) => void (request.url!.startsWith("/interaction/") ? interact : serve)(request, response),
  );
  return { url, state, stop: () => close(server) };
}
