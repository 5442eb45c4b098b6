import type { Context, MiddlewareHandler } from "hono";
import { getCookie } from "hono/cookie";
import { Scope } from "../../../sdk/client/access.ts";
import { bearerOf, LOCAL_CALLER, TOKEN_PREFIX, type Caller } from "../../../shared/keys/index.ts";
import { forbidden, HttpError, tooMany } from "../errors.ts";
import type { Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import { audiencesOf, type Audience } from "./allow.ts";
import { confineAgents } from "./confine.ts";

export const QUEUES_COOKIE = "taskfleet_queues";

/** The caller of a route that is open to anyone. No key has its tenant. */
const NOBODY: Caller = { ...LOCAL_CALLER, tenant: "", name: "", rights: [] };

/** The one place where an HTTP request is let in and given its caller. */
export function gate(services: Services): MiddlewareHandler<Env> {
  return async (c, next) => {
    const audiences = audiencesOf(c);
    const isOpen = audiences?.includes("anyone") ?? true;
    c.set("caller", isOpen ? NOBODY : await admit(services, credentialOf(c, audiences), audiences));
    c.set("held", services.held);
    await next();
  };
}

/** Lets a request in, on any binding, or throws. */
export async function admit(
  services: Services,
  credential: string | undefined,
  audiences: Audience[] = [],
): Promise<Caller> {
  const caller = await identify(services, credential);
  const reached = services.requestLimit(caller);
  if (reached) throw tooMany("rate_limited", reached.limit, reached.waitSeconds);
  checkRights(caller, audiences);
  return caller;
}

export async function identify(
  { keyring, registry, settings }: Services,
  credential: string | undefined,
): Promise<Caller> {
  const caller = await keyring.identify(credential);
  if (caller) return confineAgents(registry, caller);
  const message = credential
    ? "The key or token is unknown, revoked or expired"
    : 'This needs an API key: send the header "Authorization: Bearer <key>"';
  const orToken = settings.oidc ? ". A token from your company's sign-in works too, if it is a JWT" : "";
  throw new HttpError("unauthorized", message + orToken, { "WWW-Authenticate": "Bearer" });
}

export function checkRights(caller: Caller, audiences: Audience[]): void {
  if (caller === LOCAL_CALLER || caller.rights.some((right) => audiences.includes(right))) return;
  if (caller.person && audiences.includes("person")) return;
  if (caller.conversation) throw forbidden("A browser token cannot do this");
  const scopes = Scope.options.filter((scope) => audiences.includes(scope));
  if (scopes.length === 0) throw forbidden("This route is closed");
  if (scopes.includes("deployment") && caller.roles.includes("taskfleet:deployment") && caller.person) {
    throw forbidden('The role taskfleet:deployment counts only in the tenant "default"');
  }
  if (caller.person) throw forbidden(`This needs the role ${scopes.map((scope) => `taskfleet:${scope}`).join(" or ")}`);
  throw forbidden(`This needs a key with the scope ${scopes.join(" or ")}`);
}

/** An `EventSource` and a link can send no header. A key is never read from a URL, since URLs end up in logs. */
export function credentialOf(c: Context, audiences: Audience[] = []): string | undefined {
  const bearer = bearerOf(c.req.header("authorization"));
  if (bearer !== undefined || c.req.method !== "GET") return bearer;
  const token = audiences.includes("queues") ? getCookie(c, QUEUES_COOKIE) : c.req.query("token");
  return token?.startsWith(TOKEN_PREFIX) ? token : undefined;
}
