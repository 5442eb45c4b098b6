import type { AgentInfo, AgentStatus, ToolInfo } from "../../sdk/client/schemas.ts";
import type { Tool } from "../../sdk/index.ts";
import { toJson } from "../db/json.ts";
import type { Queryable } from "../db/postgres.ts";
import { isMounted } from "../tools/mounted.ts";
import { describeAgent, describeTool, isRemote } from "./describe.ts";
import type { FleetConfig } from "./fleet-config.ts";

const CACHE_MS = 2_000;

export interface Registry {
  /** Every registered agent, the default first. */
  agents(): Promise<AgentInfo[]>;
  agent(name: string): Promise<AgentInfo | undefined>;
  tools(): Promise<ToolInfo[]>;
}

/** Records the agents and tools of a config. Its first agent becomes the default if asked, or if there is none. */
export async function registerConfig(
  db: Queryable,
  config: Pick<FleetConfig, "agents" | "tools">,
  { makeDefault }: { makeDefault: boolean },
): Promise<void> {
  await record(db, "agents", config.agents.map(describeAgent), config.agents.filter(isRemote));
  await record(db, "tools", config.tools.map(describeTool), config.tools.filter(isMounted));
  if (!config.agents[0]) return;
  await db.query(
    `update taskfleet.agents set is_default = (name = $1)
     where is_default <> (name = $1) and ($2 or not exists (select from taskfleet.agents where is_default))`,
    [config.agents[0].name, makeDefault],
  );
}

/**
 * Forgets what the config lacks, and resolves with those agents' names. An agent stays while it has a worker or an open
 * task, and a tool while an agent lists it.
 */
export async function pruneRegistry(
  db: Queryable,
  { agents, tools }: Pick<FleetConfig, "agents" | "tools">,
): Promise<string[]> {
  const { rows } = await db.query<{ name: string }>(
    `delete from taskfleet.agents a where name <> all($1)
       and not exists (select from taskfleet.workers where a.name = any(agents) and alive_until > now())
       and not exists (select from taskfleet.tasks where a.name in (agent, entry_agent) and phase <> 'ended')
     returning name`,
    [agents.map(({ name }) => name)],
  );
  await db.query(
    `delete from taskfleet.tools t where name <> all($1)
       and not exists (select from taskfleet.agents a, json_array_elements_text(a.info->'tools') listed where listed = t.name)`,
    [tools.map(({ name }) => name)],
  );
  return rows.map(({ name }) => name).toSorted();
}

/** Records mounted tools as their server has listed them. */
export function recordListedTools(db: Queryable, tools: Tool[]): Promise<void> {
  return record(db, "tools", tools.map(describeTool));
}

/** Records a remote agent as its card describes it. */
export function recordRemoteAgent(db: Queryable, info: AgentInfo): Promise<void> {
  return record(db, "agents", [info]);
}

/** The config knows little of `sketchy` entries, so it does not replace what has been learned from their owners. */
async function record(db: Queryable, table: string, infos: object[], sketchy: { name: string }[] = []): Promise<void> {
  // In order of name, so that two processes that register at once cannot deadlock.
  await db.query(
    `insert into taskfleet.${table} (name, info) select info->>'name', info from json_array_elements($1) info order by 1
     on conflict (name) do update set info = excluded.info
     where ${table}.info::text <> excluded.info::text and excluded.name <> all($2)`,
    [toJson(infos), sketchy.map(({ name }) => name)],
  );
}

/** Every registered agent as it is now, the default first. */
export async function listAgents(db: Queryable): Promise<AgentStatus[]> {
  const { rows } = await db.query<{ info: AgentInfo; paused: boolean }>(
    "select info, paused from taskfleet.agents order by is_default desc, name",
  );
  return rows.map(({ info, paused }) => ({ ...info, paused }));
}

export function createRegistry(db: Queryable): Registry {
  let cache: { agents: Promise<AgentInfo[]>; until: number } | undefined;

  function reload(): Promise<AgentInfo[]> {
    const agents = listAgents(db).then((all) => all.map(({ paused: _paused, ...info }) => info));
    cache = { agents, until: performance.now() + CACHE_MS };
    agents.catch(() => (cache = undefined));
    return agents;
  }

  const agents = (): Promise<AgentInfo[]> => (cache && performance.now() < cache.until ? cache.agents : reload());

  return {
    agents,
    async agent(name) {
      const named = (agent: AgentInfo): boolean => agent.name === name;
      // An agent that registered a moment ago must not look unknown.
      return (await agents()).find(named) ?? (await reload()).find(named);
    },
    async tools() {
      const { rows } = await db.query<{ info: ToolInfo }>("select info from taskfleet.tools order by name");
      return rows.map(({ info }) => info);
    },
  };
}
