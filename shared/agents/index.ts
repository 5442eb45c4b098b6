// What the fleet can run: its agents and tools, and the live workers that have them.

export {
  allVersions,
  codeOf,
  describeAgent,
  describeTool,
  isRemote,
  type AgentCode,
  type FleetConfig,
} from "./fleet-config.ts";
export {
  createRegistry,
  listAgents,
  PAUSED_AGENTS,
  pausedAgents,
  pruneRegistry,
  recordListedTools,
  recordRemoteAgent,
  registerConfig,
  setPaused,
  unservedAgents,
  type Registry,
} from "./registry.ts";
export {
  announceWorker,
  forgetDeadWorkers,
  hasLiveWorker,
  listLiveWorkers,
  liveCodeOf,
  retireWorker,
  type WorkerStatus,
} from "./workers.ts";
