import type { Context, MiddlewareHandler } from "hono";
import { matchedRoutes } from "hono/route";
import type { Right } from "../../../shared/keys/index.ts";
import type { Env } from "../http/request.ts";

/** `anyone` needs no key. A `person` is anybody who has signed in, whatever their scopes: the route must narrow that. */
export type Audience = Right | "anyone" | "person";

type Declaration = MiddlewareHandler<Env> & { audiences: Audience[] };

/**
 * Says who may call a route: a caller with any one of these. The gate enforces it before the route's own middleware
 * runs. Where keys are on, a route that does not say is closed to everybody.
 *
 * @example
 * api.openapi({ ...route, middleware: [allow("tasks"), jsonBody] }, handler);
 * api.get("/metrics", allow("deployment"), handler);
 */
export function allow(...audiences: [Audience, ...Audience[]]): MiddlewareHandler<Env> {
  const pass: MiddlewareHandler<Env> = (_c, next) => next();
  return Object.assign(pass, { audiences });
}

/** What the request's route has declared, or undefined if there is no such route. */
export function audiencesOf(c: Context): Audience[] | undefined {
  const routes = matchedRoutes(c).filter(({ method, path }) => method !== "ALL" || path !== "/*");
  const [first] = routes;
  if (!first) return undefined;
  // Only the first route that matches counts, so a later one with a wildcard cannot open it.
  const handlers = routes.filter(({ path }) => path === first.path).map(({ handler }): object => handler);
  return handlers.find(isDeclaration)?.audiences ?? [];
}

function isDeclaration(handler: object): handler is Declaration {
  return "audiences" in handler;
}
