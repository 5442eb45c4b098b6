import type { Backend } from "../../shared/backend.ts";
import type { Keyring } from "../../shared/keys/keyring.ts";
import type { Settings } from "../../shared/settings/settings.ts";
import type { Log } from "../../shared/telemetry/log.ts";
import type { Telemetry } from "../../shared/telemetry/telemetry.ts";
import type { Feed } from "./feed/feed.ts";
import type { EventStreams } from "./http/event-streams.ts";

/** What the gateway's routes work with. */
export interface Services extends Omit<Backend, "close"> {
  keyring: Keyring;
  feed: Feed;
  streams: EventStreams;
  settings: Settings;
  /** Where the gateway listens, once it does. */
  bound: { url?: string; grpcPort?: number };
  log: Log;
  telemetry?: Telemetry | undefined;
}
