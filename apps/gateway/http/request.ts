import type { HttpBindings } from "@hono/node-server";
import type { Context, MiddlewareHandler } from "hono";
import { loopbackGuard } from "../../../shared/loopback-guard.ts";
import type { Settings } from "../../../shared/settings/settings.ts";
import { LOCAL_CALLER, type Caller } from "../caller.ts";

export interface Env {
  Bindings: HttpBindings;
  Variables: { caller: Caller };
}

/** The one place where a request is let in and given its caller. */
export function identifyCaller({ publicUrl }: Settings): MiddlewareHandler<Env> {
  const guard = loopbackGuard({ publicUrl });
  return (c, next) => {
    c.set("caller", LOCAL_CALLER);
    return guard(c, next);
  };
}

/** Aborts once nobody is left to read the reply. */
export function untilClosed({ env: { outgoing } }: Context<Env>): AbortSignal {
  const controller = new AbortController();
  // Given a reason, `abort` builds no exception.
  if (outgoing.destroyed) controller.abort("closed");
  else outgoing.once("close", () => controller.abort("closed"));
  return controller.signal;
}

/** The gateway's address as its clients know it, with no final slash. */
export function publicUrlOf(c: Context, { publicUrl }: Settings): string {
  return publicUrl?.replace(/\/+$/, "") ?? new URL(c.req.url).origin;
}
