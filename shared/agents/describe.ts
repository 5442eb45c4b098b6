import { z } from "zod";
import type { AgentInfo, ToolInfo } from "../../sdk/client/schemas.ts";
import type { Agent, Tool } from "../../sdk/index.ts";
import type { RemoteAgent } from "../../sdk/remote-agent.ts";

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
