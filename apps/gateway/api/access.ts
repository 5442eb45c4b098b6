import { randomUUID } from "node:crypto";
import { setCookie } from "hono/cookie";
import { z } from "zod";
import { Identity, NewToken, Scope, SignInOffer, SignInProvider, Token } from "../../../sdk/client/access.ts";
import { createToken, type Caller } from "../../../shared/keys/index.ts";
import { checkEntry, readContext } from "../../../shared/tasks/index.ts";
import { allow } from "../access/allow.ts";
import { credentialOf, identify, QUEUES_COOKIE } from "../access/gate.ts";
import { HttpError } from "../errors.ts";
import { jsonBody } from "../http/body.ts";
import { publicUrlOf } from "../http/request.ts";
import type { Services } from "../services.ts";
import { findAllowedAgent } from "../tasks/find.ts";
import { checkMetadata } from "../tasks/check-request.ts";
import { body, errors, json, type Api } from "./describe-route.ts";

const tags = ["Access"];
const HOUR_SECONDS = 3_600;

export function addAccessRoutes(api: Api, services: Services): void {
  const { db, settings, keyring } = services;

  api.openapi(
    {
      method: "get",
      path: "/api/me",
      tags,
      summary: "Learn whether keys are on, and what yours may do",
      middleware: allow("anyone"),
      responses: { 200: json(Identity, "Who is asking"), ...errors },
    },
    async (c) => {
      const { auth } = settings;
      const credential = credentialOf(c);
      if (auth === "keys" && credential === undefined) return c.json({ auth, caller: null }, 200);
      return c.json({ auth, caller: publicCaller(await identify(services, credential)) }, 200);
    },
  );

  api.openapi(
    {
      method: "get",
      path: "/api/sign-in",
      tags,
      summary: "Learn where a page sends people to sign in",
      middleware: allow("anyone"),
      responses: { 200: json(SignInOffer, "The company's OIDC provider"), ...errors },
    },
    async (c) => {
      if (!settings.oidc?.clientId || !keyring.issuer) return c.json({ provider: null }, 200);
      const { issuer, clientId, scopes: scope, audiences } = settings.oidc;
      const server = SignInProvider.shape.server.safeParse(await keyring.issuer.discover()).data;
      if (!server)
        throw new HttpError("unavailable", `The OIDC issuer ${issuer} has no https endpoints for signing in`);
      return c.json({ provider: { clientId, scope, audiences, server } }, 200);
    },
  );

  api.openapi(
    {
      method: "post",
      path: "/api/tokens",
      tags,
      summary: "Make a token with which a browser can hold one conversation",
      middleware: [allow("tasks"), jsonBody],
      request: { body: body(NewToken) },
      responses: { 200: json(Token, "The token"), ...errors },
    },
    async (c) => {
      const { caller } = c.var;
      const { agent: given, contextId = randomUUID(), metadata = {}, ttlSeconds = HOUR_SECONDS } = c.req.valid("json");
      checkMetadata(metadata);
      const { name: agent } = await findAllowedAgent(services, caller, given);
      const begun = await readContext(db, { tenant: caller.tenant, contextId });
      if (begun) checkEntry(contextId, begun, { metadata });
      const { token, expiresAt } = await createToken(db, caller, { agent, contextId, metadata }, ttlSeconds);
      c.header("Cache-Control", "no-store");
      return c.json({ token, agent, contextId, expiresAt: expiresAt.toISOString() }, 200);
    },
  );

  api.openapi(
    {
      method: "post",
      path: "/api/queues/sign-in",
      tags,
      summary: "Let this browser open Bull Board for an hour",
      description: "Sets a cookie that is good for `/queues` alone. A person's ends no later than their token.",
      middleware: allow("deployment"),
      responses: { 200: json(z.object({ url: z.string() }), "Bull Board's address"), ...errors },
    },
    async (c) => {
      const url = new URL(`${publicUrlOf(c, settings)}/queues`);
      if (settings.auth === "keys") {
        const { token, expiresAt } = await createToken(db, c.var.caller, null, HOUR_SECONDS);
        const maxAge = Math.max(Math.ceil((expiresAt.getTime() - Date.now()) / 1_000), 0);
        const reach = { path: url.pathname, secure: url.protocol === "https:", maxAge };
        setCookie(c, QUEUES_COOKIE, token, { ...reach, httpOnly: true, sameSite: "Strict" });
      }
      return c.json({ url: url.href }, 200);
    },
  );
}

function publicCaller(caller: Caller): NonNullable<Identity["caller"]> {
  const { name, tenant, rights, roles, person, agents, conversation, expiresAt } = caller;
  return {
    name,
    tenant,
    scopes: Scope.options.filter((scope) => rights.includes(scope)),
    roles,
    person: person && { id: person.id, name: person.label, metadata: person.metadata },
    expiresAt: expiresAt === Infinity ? null : new Date(expiresAt).toISOString(),
    agents,
    contextId: conversation?.contextId ?? null,
  };
}
