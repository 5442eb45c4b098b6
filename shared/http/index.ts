// What every role that listens for HTTP needs.

export { httpUrl, listen, type Listener } from "./listen.ts";
export { loopbackGuard } from "./loopback-guard.ts";
export { isTooDeep, limitBody, TOO_DEEP } from "./request-limits.ts";
