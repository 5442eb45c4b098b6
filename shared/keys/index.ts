// Who a caller is: keys, browser tokens, people who have signed in, and the fleet's own secrets.

export { actorOf, DEFAULT_TENANT, LOCAL_CALLER, mayUseAgent, type Caller, type Person, type Right } from "./caller.ts";
export { isConfined, userOf } from "./caller.ts";
export { bearerOf, CredentialError, TOKEN_PREFIX } from "./credentials.ts";
export { createKeyring, type Keyring } from "./keyring.ts";
export { createKey, listKeys, readOriginalSecret, readToolsToken, revokeKey, type Key, type NewKey } from "./keys.ts";
export { createRateLimit, type RateLimit } from "./rate-limit.ts";
export { sharesOf } from "./shares.ts";
export { createToken, deleteConversationTokens } from "./tokens.ts";
