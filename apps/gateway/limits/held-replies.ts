import { isDatabaseOutage } from "../../../shared/db/index.ts";
import { userOf, type Caller, type Keyring } from "../../../shared/keys/index.ts";
import type { Log } from "../../../shared/log.ts";
import { contextKey } from "../../../shared/tasks/index.ts";
import { tooMany } from "../errors.ts";

const CHECK_MS = 2_000;
const MAX_OF_CONVERSATION = 16;
const MAX_OF_USER = 64;
const RETRY_AFTER_SECONDS = 2;

/** The streams and blocking sends that this gateway holds open, on every binding. */
export interface HeldReplies {
  /** Counts a reply until `left` aborts, and aborts it if the caller's key is revoked. Throws if there is no room. */
  hold(caller: Caller, left: AbortController): AbortSignal;
  close(): void;
}

export function createHeldReplies(keyring: Keyring, maxOfTenant: number, log: Log): HeldReplies {
  const held = new Map<AbortController, Caller>();
  const counts = new Map<string, number>();

  function count(name: string, change: number): void {
    const total = (counts.get(name) ?? 0) + change;
    if (total > 0) counts.set(name, total);
    else counts.delete(name);
  }

  function sharesOf(caller: Caller): { name: string; max: number; who: string }[] {
    const { tenant, conversation } = caller;
    const user = userOf(caller);
    const ofTenant = { name: `tenant/${tenant}`, max: maxOfTenant, who: "A tenant" };
    if (user !== undefined)
      return [{ name: JSON.stringify([tenant, user]), max: MAX_OF_USER, who: "A user" }, ofTenant];
    if (!conversation) return [ofTenant];
    const name = contextKey({ tenant, contextId: conversation.contextId });
    return [{ name, max: MAX_OF_CONVERSATION, who: "A conversation's browsers" }, ofTenant];
  }

  async function dropRevoked(): Promise<void> {
    const revoked = await keyring.revoked([...held.values()]);
    for (const [left, caller] of held) if (revoked.has(caller)) left.abort("revoked");
  }

  const timer = setInterval(() => {
    dropRevoked().catch((error: unknown) => {
      if (!isDatabaseOutage(error)) log.error({ err: error }, "could not check the keys of open streams");
    });
  }, CHECK_MS);

  return {
    hold(caller, left) {
      if (left.signal.aborted) return left.signal;
      const shares = sharesOf(caller);
      const full = shares.find(({ name, max }) => (counts.get(name) ?? 0) >= max);
      if (full) {
        const message = `${full.who} may have ${full.max} streams and blocking sends open on one gateway`;
        throw tooMany("too_many_streams", message, RETRY_AFTER_SECONDS);
      }
      held.set(left, caller);
      for (const { name } of shares) count(name, 1);
      left.signal.addEventListener("abort", () => {
        held.delete(left);
        for (const { name } of shares) count(name, -1);
      });
      return left.signal;
    },
    close: () => clearInterval(timer),
  };
}
