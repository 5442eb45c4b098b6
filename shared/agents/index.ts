// What the fleet can run: its agents and tools, and the live workers that have them.

export {
  allVersions,
  codeOf,
  describeAgent,
  describeTool,
  givenUrl,
  isRemote,
  type AgentCode,
  type FleetConfig,
} from "./fleet-config.ts";
export { fleetRedisUrl, joinFleet, readFleetSeed } from "./fleet-id.ts";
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
export { dataToParse, describeFaults, faultIn, faultInData, inputSchemaOf, unfitRequest } from "./typed-data.ts";
export {
  announceWorker,
  findLateWorkers,
  forgetDeadWorkers,
  giveUpOnWorker,
  hasLiveWorker,
  hasOtherBuilds,
  HEARTBEAT_MS,
  listLiveWorkers,
  liveCodeOf,
  retireWorker,
  type WorkerStatus,
} from "./workers.ts";
