// What workers and the tool service agree on about tools and their calls.

export {
  CALL_META,
  CallMeta,
  CallOutcome,
  CallReply,
  hasLimits,
  REPLY_META,
  SILENCE_HEADER,
  type LocalExchange,
  type NeedsApproval,
} from "./call-protocol.ts";
export { asListed, isMounted, withoutHeaderKeyword, withoutUnset } from "./mounted.ts";
