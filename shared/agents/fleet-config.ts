import { z } from "zod";
import type { AgentInfo, ToolInfo } from "../../sdk/client/schemas.ts";
import type { Agent, Config, OtherDatabase, StandingWebhook, StoreOptions, Tool } from "../../sdk/index.ts";
import type { RemoteAgent } from "../../sdk/remote-agent.ts";
import type { NamedMigration } from "../db/index.ts";
import { messageOf, SetupError } from "../errors.ts";
import type { CheckedSchedule } from "../schedules/index.ts";
import { describeTyping } from "./typed-data.ts";

/** A config after its includes are flattened and its names checked. */
export interface FleetConfig {
  /** One of each name, in the version that takes new tasks. The first is the default. */
  agents: Agent[];
  /** The versions that are kept for the tasks which they began. */
  olderVersions: Agent[];
  /** Differs whenever the code does. */
  build: string;
  /** Every tool to serve, each once. */
  tools: Tool[];
  /** Those that the tools name, each once. */
  databases: OtherDatabase[];
  /** In the order that they run. */
  migrations: NamedMigration[];
  sampleData: Required<Config>["sampleData"][];
  webhooks: StandingWebhook[];
  schedules: CheckedSchedule[];
  store?: StoreOptions | undefined;
}

export function isRemote(agent: Agent): agent is RemoteAgent {
  return "remote" in agent;
}

export function describeAgent(agent: Agent): AgentInfo {
  return {
    name: agent.name,
    version: agent.version ?? "1",
    description: agent.description,
    examples: agent.examples ?? [],
    tags: agent.tags ?? [],
    tools: (agent.tools ?? []).map(({ name }) => name),
    routable: agent.routable ?? true,
    deduplicate: agent.deduplicate,
    forUsers: agent.forUsers,
    ...describeTyping(agent),
  };
}

export function describeTool({ name, description, kind, input, output }: Tool): ToolInfo {
  return {
    name,
    description,
    kind,
    inputSchema: z.toJSONSchema(input, { io: "input" }),
    outputSchema: z.toJSONSchema(output, { io: "output" }),
  };
}

/** A database's `url` as this process has it. A variable that is set to nothing counts as missing. */
export async function givenUrl({ name, url }: OtherDatabase): Promise<string | undefined> {
  try {
    const given = typeof url === "function" ? await url() : url;
    return String(given ?? "").trim() || undefined;
  } catch (error) {
    throw new SetupError(`The url function of the database "${name}" failed: ${messageOf(error)}`);
  }
}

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

/** Every version of every agent, those that take new tasks first. */
export function allVersions({ agents, olderVersions }: FleetConfig): Agent[] {
  return [...agents, ...olderVersions];
}
