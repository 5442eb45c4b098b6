import type { Backend } from "../../shared/backend.ts";
import type { Keyring, RateLimit } from "../../shared/keys/index.ts";
import type { Log } from "../../shared/log.ts";
import type { Telemetry } from "../../shared/observability/index.ts";
import type { Settings } from "../../shared/settings/index.ts";
import type { HeldReplies } from "./limits/held-replies.ts";
import type { QueueLimit } from "./limits/queue-limit.ts";
import type { Feed } from "./feed/feed.ts";
import type { EventStreams } from "./http/event-streams.ts";

/** What the gateway's routes work with. */
export interface Services extends Omit<Backend, "close"> {
  keyring: Keyring;
  requestLimit: RateLimit;
  queueLimit: QueueLimit;
  held: HeldReplies;
  feed: Feed;
  streams: EventStreams;
  settings: Settings;
  /** Where the gateway listens, once it does. */
  bound: { url?: string; grpcPort?: number };
  log: Log;
  telemetry?: Telemetry | undefined;
}
