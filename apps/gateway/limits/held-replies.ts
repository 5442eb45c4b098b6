import { isDatabaseOutage } from "../../../shared/db/index.ts";
import { sharesOf, type Caller, type Keyring } from "../../../shared/keys/index.ts";
import type { Log } from "../../../shared/log.ts";
import { longestTimerMs } from "../../../shared/settings/index.ts";
import { tooMany } from "../errors.ts";

const CHECK_MS = 2_000;
const RETRY_AFTER_SECONDS = 2;

/** The streams and blocking sends that this gateway holds open, on every binding. */
export interface HeldReplies {
  /** Counts a reply until `left` aborts, and aborts it once the caller's key or token ends. Throws if there is no room. */
  hold(caller: Caller, left: AbortController): AbortSignal;
  close(): void;
}

export function createHeldReplies(keyring: Keyring, maxOfTenant: number, log: Log): HeldReplies {
  const limits = { tenant: maxOfTenant, user: 64, conversation: 16 };
  const held = new Map<AbortController, Caller>();
  const counts = new Map<string, number>();

  function count(name: string, change: number): void {
    const total = (counts.get(name) ?? 0) + change;
    if (total > 0) counts.set(name, total);
    else counts.delete(name);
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
      const shares = sharesOf(caller, limits);
      const full = shares.find(({ name, most }) => (counts.get(name) ?? 0) >= most);
      if (full) {
        const message = `${full.who} may have ${full.most} streams and blocking sends open on one gateway`;
        throw tooMany("too_many_streams", message, RETRY_AFTER_SECONDS);
      }
      held.set(left, caller);
      for (const { name } of shares) count(name, 1);
      const lifeMs = caller.expiresAt - Date.now();
      const expiry =
        lifeMs <= longestTimerMs ? setTimeout(() => left.abort("expired"), Math.max(lifeMs, 0)) : undefined;
      left.signal.addEventListener("abort", () => {
        clearTimeout(expiry);
        held.delete(left);
        for (const { name } of shares) count(name, -1);
      });
      return left.signal;
    },
    close: () => clearInterval(timer),
  };
}
