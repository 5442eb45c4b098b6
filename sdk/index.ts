export { adoptTool, idempotencyKey } from "./adopt-tool.ts";
export type { AdoptOptions } from "./adopt-tool.ts";
export { defineAgent } from "./agent.ts";
export type {
  Agent,
  Budget,
  FunctionAgent,
  GraphAgent,
  GraphKit,
  InstructedAgent,
  ModelChoice,
  TypedAgent,
} from "./agent.ts";
export type { NewSchedule } from "./client/schedules.ts";
export type { AgentInfo, Artifact, Failure, FileContent, Message, Metadata, Turn } from "./client/schemas.ts";
export { defineConfig } from "./config.ts";
export type { Config, Migration, StandingWebhook, StoreOptions } from "./config.ts";
export type { AgentContext, AgentRequest, ChildResult, Handoff } from "./context.ts";
export { TaskError, ToolError } from "./errors.ts";
export type { Http, HttpReply, HttpRequest } from "./http.ts";
export type { Knowledge } from "./knowledge.ts";
export { defineMcpServer } from "./mcp-server.ts";
export type { McpServer } from "./mcp-server.ts";
export type { OfflineMove, OfflineResult, OfflineRules, OfflineTurn } from "./offline.ts";
export type { Skill } from "./skill.ts";
export { remember } from "./remember.ts";
export { defineRemoteAgent } from "./remote-agent.ts";
export { defineDatabase, defineTool } from "./tool.ts";
export type { Database, OtherDatabase, Tool, ToolCaller, ToolContext } from "./tool.ts";
