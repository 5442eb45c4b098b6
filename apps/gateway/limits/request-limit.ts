import { createRateLimit, userOf, type Caller } from "../../../shared/keys/index.ts";
import { contextKey } from "../../../shared/tasks/index.ts";
import { tooMany } from "../errors.ts";

/** So that one visitor cannot spend the whole tenant's allowance. */
const BROWSER_REQUESTS_PER_MINUTE = 300;
const USER_REQUESTS_PER_MINUTE = 1_200;

/** Counts a request, or throws. */
export type RequestLimit = (caller: Caller) => void;

export function createRequestLimit(perMinute: number): RequestLimit {
  const ofTenant = createRateLimit(perMinute);
  const ofConversation = createRateLimit(BROWSER_REQUESTS_PER_MINUTE);
  const ofUser = createRateLimit(USER_REQUESTS_PER_MINUTE);

  function refuseIf(waitSeconds: number, who: string, limit: number): void {
    if (waitSeconds > 0) throw tooMany("rate_limited", `${who} may make ${limit} requests a minute`, waitSeconds);
  }

  return (caller) => {
    const { tenant, conversation } = caller;
    const user = userOf(caller);
    if (user !== undefined) refuseIf(ofUser(JSON.stringify([tenant, user])), "A user", USER_REQUESTS_PER_MINUTE);
    if (conversation) {
      const name = contextKey({ tenant, contextId: conversation.contextId });
      refuseIf(ofConversation(name), "A conversation's browsers", BROWSER_REQUESTS_PER_MINUTE);
    }
    refuseIf(ofTenant(tenant), "A tenant", perMinute);
  };
}
