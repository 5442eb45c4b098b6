import { createRateLimit, type Caller } from "../../../shared/keys/index.ts";
import { contextKey } from "../../../shared/tasks/index.ts";
import { tooMany } from "../errors.ts";

/** So that one visitor cannot spend the whole tenant's allowance. */
const BROWSER_REQUESTS_PER_MINUTE = 300;

/** Counts a request, or throws. */
export type RequestLimit = (caller: Caller) => void;

export function createRequestLimit(perMinute: number): RequestLimit {
  const ofTenant = createRateLimit(perMinute);
  const ofConversation = createRateLimit(BROWSER_REQUESTS_PER_MINUTE);

  function refuseIf(waitSeconds: number, who: string, limit: number): void {
    if (waitSeconds > 0) throw tooMany("rate_limited", `${who} may make ${limit} requests a minute`, waitSeconds);
  }

  return ({ tenant, conversation }) => {
    if (conversation) {
      const name = contextKey({ tenant, contextId: conversation.contextId });
      refuseIf(ofConversation(name), "A conversation's browsers", BROWSER_REQUESTS_PER_MINUTE);
    }
    refuseIf(ofTenant(tenant), "A tenant", perMinute);
  };
}
