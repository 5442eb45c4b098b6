// All that goes through Redis: BullMQ's jobs, and pub/sub.

export { consume } from "./consumer.ts";
export { createDispatcher, type Dispatcher } from "./dispatcher.ts";
export { EventBus, eventsChannel, type LogNews } from "./event-bus.ts";
export { onInterrupted, publishInterrupted } from "./interrupts.ts";
export { WEBHOOK_QUEUE, type Dispatch, type WebhookJob } from "./jobs.ts";
export { listPresentWorkers, showPresence, watchDepartures } from "./presence.ts";
export { checkRedis, connectRedis, forFleet, probeRedis } from "./redis.ts";
