import type { Agent } from "../../sdk/index.ts";
import { describeAgent } from "./describe.ts";

/** One version of an agent, as one build of the project has it. */
export interface AgentCode {
  agent: string;
  version: string;
  /** Names the two together. A task's history is written by this, and may not fit another. */
  build: string;
}

export function codeOf(agent: Agent, projectBuild: string): AgentCode {
  const { name, version } = describeAgent(agent);
  return { agent: name, version, build: `${version}@${projectBuild}` };
}
