import type { AsyncLocalStorage } from "node:async_hooks";
import type { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { BaseCheckpointSaver } from "@langchain/langgraph-checkpoint";
import type { Backend } from "../../../shared/backend.ts";
import type { Queryable } from "../../../shared/db/postgres.ts";
import type { Settings } from "../../../shared/settings/settings.ts";
import type { Log } from "../../../shared/telemetry/log.ts";
import type { Frame } from "../context/frame.ts";
import type { Entry } from "../history/entry.ts";
import type { Reply } from "../models/fleet-model.ts";
import type { ToolClient } from "../tools/tool-client.ts";
import type { Run } from "./run.ts";

/** What every run in one worker shares. */
export interface Runtime extends Pick<Backend, "store" | "registry"> {
  db: Queryable;
  settings: Omit<Settings, "databaseUrl" | "redisUrl">;
  log: Log;
  tools: ToolClient;
  /** Graphs, models and tools are built once. This tells them which run is calling. */
  frames: AsyncLocalStorage<Frame>;
  /** Names the code that this process has loaded. */
  build: string;
  /** Set by `taskfleet check`, whose runs stop at each call that has no stored result. It is told of those calls. */
  rehearsal?: (run: Run, call: Entry) => void;
  /** Set by `taskfleet replay`. */
  playback?: Playback;
}

/** What stands in for the world while a trace is replayed. */
export interface Playback {
  model(this: void, offlineReply: Reply): Reply;
  step(name: string, compute: () => unknown): unknown;
  checkpointer: BaseCheckpointSaver;
  guard: BaseCallbackHandler;
}
