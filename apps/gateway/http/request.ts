import type { HttpBindings } from "@hono/node-server";
import type { Context } from "hono";
import type { Caller } from "../../../shared/keys/index.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import type { HeldReplies } from "../limits/held-replies.ts";

export interface Env {
  Bindings: HttpBindings;
  Variables: { caller: Caller; held: HeldReplies };
}

/**
 * For a reply that stays open: aborts once nobody is left to read it, or its key or token ends. It throws if the caller
 * has too many open, so call it before the request changes anything.
 */
export function untilClosed({ env: { outgoing }, var: { caller, held } }: Context<Env>): AbortSignal {
  const controller = new AbortController();
  // Given a reason, `abort` builds no exception.
  if (outgoing.destroyed) controller.abort("closed");
  else outgoing.once("close", () => controller.abort("closed"));
  return held.hold(caller, controller);
}

/** The gateway's address as its clients know it, with no final slash. */
export function publicUrlOf(c: Context, { publicUrl }: Settings): string {
  return publicUrl ?? new URL(c.req.url).origin;
}
