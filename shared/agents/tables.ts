import { ToolInfo, type AgentInfo } from "../../sdk/client/schemas.ts";
import { column, queryBuilder, table } from "../db/index.ts";
import type { AgentCode } from "./fleet-config.ts";

const { uuid, text, boolean, integer, time, typed, json, orNull, withDefault } = column;

export const agents = table("agents", {
  name: text,
  info: json<AgentInfo>(),
  isDefault: withDefault(boolean),
  paused: withDefault(boolean),
});

export const tools = table("tools", { name: text, info: json<ToolInfo>() });

export const workers = table("workers", {
  id: uuid,
  host: text,
  pid: integer,
  agents: typed<string[]>("text[]"),
  code: withDefault(json<AgentCode[]>()),
  concurrency: integer,
  running: integer,
  startedAt: withDefault(time),
  aliveUntil: time,
  heardAt: orNull(time),
});

export const identity = table("identity", { seed: uuid });

export const query = queryBuilder<typeof agents | typeof tools | typeof workers | typeof identity>();
