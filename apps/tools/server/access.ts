import { hash, timingSafeEqual } from "node:crypto";
import type { Context, MiddlewareHandler } from "hono";
import { Identifier } from "../../../sdk/client/requests.ts";
import type { Failure } from "../../../sdk/client/schemas.ts";
import type { FleetConfig } from "../../../shared/agents/index.ts";
import { isDatabaseOutage } from "../../../shared/db/index.ts";
import { describeIssues } from "../../../shared/errors.ts";
import {
  bearerOf,
  createKeyring,
  createRateLimit,
  CredentialError,
  LOCAL_CALLER,
  mayUseAgent,
  type Caller,
} from "../../../shared/keys/index.ts";
import type { Log } from "../../../shared/log.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import type { Toolbox, ToolClient } from "./toolbox.ts";

export interface ToolEnv {
  Variables: { client: ToolClient };
}

export const WORKER: ToolClient = { tenant: LOCAL_CALLER.tenant, isWorker: true, mayCall: () => true };

/** Words a refusal as the route's own protocol does. */
type Refuse = (
  c: Context,
  status: 400 | 401 | 403 | 429 | 503,
  error: Failure,
  headers?: Record<string, string>,
) => Response;

/** Lets in workers by their token, and other clients by a key with the scope `tools`. */
export function admitClients(
  { auth, oidc, toolsToken, tenantLimits }: Settings,
  { agents }: FleetConfig,
  { db }: Toolbox,
  log: Log,
  refuse: Refuse,
): MiddlewareHandler<ToolEnv> {
  const keyring = createKeyring(db, { auth, oidc }, log);
  const rateLimit = createRateLimit(tenantLimits.requestsPerMinute);

  /** A key with a list of agents has the tools of those agents. */
  function clientOf(caller: Caller, idempotencyKey: string | undefined): ToolClient {
    const allowed = caller.agents && agents.filter(({ name }) => mayUseAgent(caller, name));
    const mayCall = (tool: string): boolean =>
      allowed?.some(({ tools }) => tools?.some(({ name }) => name === tool)) ?? true;
    return { tenant: caller.tenant, isWorker: false, mayCall, idempotencyKey };
  }

  return async (c, next) => {
    const { data: idempotencyKey, error: badKey } = Identifier.optional().safeParse(c.req.header("idempotency-key"));
    if (badKey)
      return refuse(c, 400, { code: "invalid_request", message: `Idempotency-Key: ${describeIssues(badKey)}` });

    const credential = bearerOf(c.req.header("authorization"));
    if (credential && toolsToken && timingSafeEqual(digestOf(credential), digestOf(toolsToken))) {
      c.set("client", { ...WORKER, idempotencyKey });
      return next();
    }

    let caller: Caller | null;
    try {
      caller = await keyring.identify(credential);
    } catch (error) {
      if (error instanceof CredentialError) {
        const { code, message } = error;
        if (code === "unavailable") return refuse(c, 503, { code, message }, { "Retry-After": "2" });
        return refuse(c, 401, { code, message }, { "WWW-Authenticate": "Bearer" });
      }
      if (!isDatabaseOutage(error)) throw error;
      return refuse(c, 503, { code: "unavailable", message: "The database is unavailable" }, { "Retry-After": "1" });
    }
    if (!caller) {
      const message = 'This needs "Authorization: Bearer" with an API key, or for a worker TASKFLEET_TOOLS_TOKEN';
      return refuse(c, 401, { code: "unauthorized", message }, { "WWW-Authenticate": "Bearer" });
    }
    if (!caller.rights.includes("tools")) {
      return refuse(c, 403, { code: "forbidden", message: "This needs a key with the scope tools" });
    }
    const reached = rateLimit(caller);
    if (reached) {
      const { limit: message, waitSeconds } = reached;
      return refuse(c, 429, { code: "rate_limited", message }, { "Retry-After": String(waitSeconds) });
    }
    c.set("client", clientOf(caller, idempotencyKey));
    return next();
  };
}

/** Digests have one length, which a comparison in constant time needs. */
function digestOf(secret: string): Buffer {
  return hash("sha256", secret, "buffer");
}
