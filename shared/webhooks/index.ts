// Webhooks, their deliveries and the secrets that sign those.

export {
  claimDeliveries,
  readDueUrls,
  renewClaims,
  settleClaim,
  type ClaimedDelivery,
  type PostOutcome,
} from "./claims.ts";
export {
  deleteOldDeliveries,
  findDelivery,
  listDeliveries,
  owesDelivery,
  readDeliveryBacklog,
  readTreeDeliveries,
  redeliver,
  type DeliveryView,
} from "./delivery-log.ts";
export {
  endPreviousSecrets,
  isOriginalSecretInUse,
  readSecret,
  readSigningSecrets,
  rotateSecret,
  type SecretOwner,
  type Signer,
} from "./secrets.ts";
export {
  insertDelivery,
  putWebhook,
  hasWebhooks,
  STANDING_SUBSCRIBERS,
  subscribersOf,
  WEBHOOK_WRITERS,
  type Subscriber,
} from "./tables.ts";
export {
  pushName,
  pushTarget,
  taskTarget,
  typesMatching,
  type ApprovalEventType,
  type DeliveryType,
  type PushConfig,
  type PushTarget,
  type Target,
} from "./targets.ts";
export {
  deleteTreeWebhooks,
  detachWebhook,
  readPushConfigs,
  readTaskWebhooks,
  registerStandingWebhooks,
} from "./webhooks.ts";
