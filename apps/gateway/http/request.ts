import type { HttpBindings } from "@hono/node-server";
import type { Context } from "hono";
import type { Caller } from "../../../shared/keys/caller.ts";
import type { Settings } from "../../../shared/settings/settings.ts";

export interface Env {
  Bindings: HttpBindings;
  Variables: { caller: Caller };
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
