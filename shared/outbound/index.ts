// Requests to addresses that a user chose, kept away from private networks.

export { exactReply } from "./exact-reply.ts";
export { AddressRefused, createGuardedClient, type GuardedClient } from "./guarded-client.ts";
