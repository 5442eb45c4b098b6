import { sql } from "kysely";
import type { AgentInfo, AgentStatus, ToolInfo } from "../../sdk/client/schemas.ts";
import type { Tool } from "../../sdk/index.ts";
import { allOf, toJson, type Queryable } from "../db/index.ts";
import type { Dispatcher } from "../queue/index.ts";
import { isMounted } from "../tools/index.ts";
import { describeAgent, describeTool, isRemote, type FleetConfig } from "./fleet-config.ts";
import { query } from "./tables.ts";
import { hasLiveWorker } from "./workers.ts";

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
  const isFirst = sql<boolean>`(name = ${config.agents[0].name})`;
  const theDefault = query(db).selectFrom("agents").select("name").where("isDefault", "=", true);
  await query(db)
    .updateTable("agents")
    .set({ isDefault: isFirst })
    .where("isDefault", "<>", isFirst)
    .$if(!makeDefault, (update) => update.where((eb) => eb.not(eb.exists(theDefault))))
    .execute();
}

/**
 * Forgets what the config lacks, and resolves with those agents' names. An agent stays while it has a worker or is
 * `inUse`, and a tool while an agent lists it.
 */
export async function pruneRegistry(
  db: Queryable,
  config: Pick<FleetConfig, "agents" | "tools">,
  inUse: string[],
): Promise<string[]> {
  const pruned = await query(db)
    .deleteFrom("agents")
    .where("name", "<>", allOf([...namesOf(config.agents), ...inUse]))
    .where((eb) => eb.not(sql.raw<boolean>(hasLiveWorker("name"))))
    .returning("name")
    .execute();
  const listed = query(db)
    .selectFrom("agents")
    .select(sql<string>`json_array_elements_text(info->'tools')`.as("name"));
  await query(db)
    .deleteFrom("tools")
    .where("name", "<>", allOf(namesOf(config.tools)))
    .where("name", "not in", listed)
    .execute();
  return namesOf(pruned).toSorted();
}

/** Records mounted tools as their server has listed them. */
export function recordListedTools(db: Queryable, tools: Tool[]): Promise<void> {
  return record(db, "tools", tools.map(describeTool));
}

/** Records a remote agent as its card describes it. */
export function recordRemoteAgent(db: Queryable, info: AgentInfo): Promise<void> {
  return record(db, "agents", [info]);
}

/**
 * The config knows little more than the name of a remote agent or a mounted tool. So an entry that is a `placeholder`
 * does not replace what has been learned from its server, unless it changes who may send to the agent.
 */
async function record(
  db: Queryable,
  table: "agents" | "tools",
  infos: { name: string }[],
  placeholders: { name: string }[] = [],
): Promise<void> {
  if (infos.length === 0) return;
  // In order of name, so that two processes that register at once cannot deadlock.
  const rows = infos
    .map((info) => ({ name: info.name, info: toJson(info) }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const changesReach = sql<boolean>`${sql.id(table, "info")}->>'forUsers' is distinct from excluded.info->>'forUsers'`;
  await query(db)
    .insertInto(table)
    .values(rows)
    .onConflict((conflict) =>
      conflict
        .column("name")
        .doUpdateSet({ info: sql`excluded.info` })
        .where(sql<boolean>`${sql.id(table, "info")}::text <> excluded.info::text`)
        .where((eb) => eb.or([eb(sql`excluded.name`, "<>", allOf(namesOf(placeholders))), changesReach])),
    )
    .execute();
}

function namesOf(entries: { name: string }[]): string[] {
  return entries.map(({ name }) => name);
}

/** Every registered agent as it is now, the default first. */
export async function listAgents(db: Queryable): Promise<AgentStatus[]> {
  const rows = await query(db)
    .selectFrom("agents")
    .select(["info", "paused"])
    .orderBy("isDefault", "desc")
    .orderBy("name")
    .execute();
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
      const rows = await query(db).selectFrom("tools").select("info").orderBy("name").execute();
      return rows.map(({ info }) => info);
    },
  };
}

/** A paused agent starts no run. Its runs in progress go on, and it still accepts tasks. */
export async function setPaused(
  { db, dispatcher }: { db: Queryable; dispatcher: Dispatcher },
  agent: string,
  paused: boolean,
): Promise<void> {
  // A claim reads the pause from Postgres, so it holds whatever Redis remembers. The queue is paused too, so that its
  // jobs keep their places, and in this order no job is fetched only to be refused. If a step fails, maintenance
  // brings the queue into line.
  if (paused) await dispatcher.setPaused(agent, true);
  await query(db).updateTable("agents").set({ paused }).where("name", "=", agent).execute();
  if (!paused) await dispatcher.setPaused(agent, false);
}

export async function pausedAgents(db: Queryable): Promise<string[]> {
  return namesOf(await query(db).selectFrom("agents").select("name").where("paused", "=", true).execute());
}

/** SQL: the names of the paused agents, as an array. */
export const PAUSED_AGENTS = "array(select name from taskfleet.agents where paused)";

/** The agents whose queues nobody is taking jobs from. */
export async function unservedAgents(db: Queryable): Promise<string[]> {
  const agents = query(db)
    .selectFrom("agents")
    .select("name")
    .where((eb) => eb("paused", "=", true).or(eb.not(sql.raw<boolean>(hasLiveWorker("name")))));
  return namesOf(await agents.execute());
}
