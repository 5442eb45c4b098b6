// What workers and the tool service agree on about tools and their calls.

export { ADOPTED_TOOL, isJsonObject, MAX_OUTPUT_BYTES, standInFor } from "./adopted.ts";
export {
  CALL_META,
  CallMeta,
  CallOutcome,
  CallReply,
  hasLimits,
  REPLY_META,
  SILENCE_HEADER,
  type AdoptedTry,
  type Adoption,
  type AttemptEnd,
  type AttemptReport,
  type LocalExchange,
  type NeedsApproval,
  type RuleTerms,
} from "./call-protocol.ts";
export { confirmationOf, confirmationText, correctionOf, isConfirmation, RemoteConfirmation } from "./confirmations.ts";
export { asListed, isMounted, withoutHeaderKeyword, withoutUnset } from "./mounted.ts";
export { callTerms, declaredTerms, describeFixed, fixedFieldsChanged, outcomeTerms } from "./rule-terms.ts";
