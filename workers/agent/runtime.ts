import type { AsyncLocalStorage } from "node:async_hooks";
import type { Backend } from "../../shared/backend.ts";
import type { Settings } from "../../shared/settings/settings.ts";
import type { Log } from "../../shared/telemetry/log.ts";
import type { Frame } from "./frame.ts";
import type { ToolClient } from "./tool-client.ts";

/** What every run in one worker shares. */
export interface Runtime extends Pick<Backend, "db" | "store" | "registry"> {
  settings: Settings;
  log: Log;
  tools: ToolClient;
  /** Graphs, models and tools are built once. This tells them which run is calling. */
  frames: AsyncLocalStorage<Frame>;
}
