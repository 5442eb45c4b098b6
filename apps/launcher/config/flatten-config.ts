import { randomUUID } from "node:crypto";
import { inspect } from "node:util";
import type { z } from "zod";
import type { Agent, Config, Migration, NewSchedule, OtherDatabase, StoreOptions, Tool } from "../../../sdk/index.ts";
import { describeAgent, faultInData, type FleetConfig } from "../../../shared/agents/index.ts";
import { messageOf, Refusal, SetupError } from "../../../shared/errors.ts";
import { checkSchedule, type CheckedSchedule } from "../../../shared/schedules/index.ts";
import { RESULT_TOOL } from "../../../workers/agent/tools/fleet-tools.ts";
import { loadSkills } from "../../../workers/agent/tools/load-skills.ts";
import { AgentShape, ConfigShape, ScheduleShape, ToolShape } from "./config-shapes.ts";

/** A part of the config, and its place there, such as `include[0].agents["billing"]`. */
interface Placed<Part> {
  part: Part;
  place: string;
}

interface Parts {
  configs: Set<Config>;
  /** By name and version. */
  agents: Map<string, Placed<Agent>>;
  tools: Map<string, Placed<Tool>>;
  databases: Map<string, Placed<OtherDatabase>>;
  migrations: Map<string, Placed<Migration>>;
  sampleData: FleetConfig["sampleData"];
  webhooks: FleetConfig["webhooks"];
  schedules: Map<string, Placed<NewSchedule>>;
  store?: Placed<StoreOptions>;
}

/**
 * Checks a config and flattens its includes. A mistake is a SetupError that names `source` and the place in it. Code
 * that came from no known files cannot be compared with any other, so it is a `build` of its own.
 */
export function flattenConfig(config: unknown, source = "config", build: string = randomUUID()): FleetConfig {
  const parts: Parts = {
    configs: new Set(),
    agents: new Map(),
    tools: new Map(),
    databases: new Map(),
    migrations: new Map(),
    sampleData: [],
    webhooks: [],
    schedules: new Map(),
  };
  let schedules: CheckedSchedule[];
  try {
    addConfig(parts, config, "");
    if (parts.agents.size + parts.tools.size === 0)
      throw new SetupError("there are no agents or tools. List one in `agents`.");
    const names = new Set(Array.from(parts.agents.values(), ({ part }) => part.name));
    for (const agent of parts.agents.values()) checkPartners(agent, [...names]);
    schedules = Array.from(parts.schedules.values(), (schedule) => readSchedule(schedule, parts));
  } catch (error) {
    throw error instanceof SetupError ? new SetupError(`${source}: ${error.message}`) : error;
  }
  const versions = Array.from(parts.agents.values(), ({ part }) => part);
  const isFirst = (agent: Agent): boolean => versions.find(({ name }) => name === agent.name) === agent;
  return {
    agents: versions.filter(isFirst),
    olderVersions: versions.filter((agent) => !isFirst(agent)),
    build,
    tools: [...parts.tools.values()].map(({ part }) => part),
    databases: [...parts.databases.values()].map(({ part }) => part),
    migrations: [...parts.migrations].map(([name, { part }]) => ({ name, migration: part })),
    sampleData: parts.sampleData,
    webhooks: parts.webhooks,
    store: parts.store?.part,
    schedules,
  };
}

function addConfig(parts: Parts, config: unknown, place: string): void {
  assertShape<Config>(config, ConfigShape, place);
  if (parts.configs.has(config)) return;
  parts.configs.add(config);
  try {
    config.check?.();
  } catch (error) {
    throw new SetupError(messageOf(error));
  }

  for (const agent of checkList(config.agents, AgentShape, within(place, "agents"), nameAndVersion)) {
    checkForm(agent);
    loadSkills(agent.part);
    addAgent(parts, agent);
    addTools(parts, agent.part.tools, within(agent.place, "tools"));
  }
  addTools(parts, config.tools, within(place, "tools"));
  config.include?.forEach((included, index) => addConfig(parts, included, within(place, `include[${index}]`)));

  const migrations = Object.entries(config.migrations ?? {});
  for (const [name, part] of migrations.toSorted(([a], [b]) => a.localeCompare(b, "en", { numeric: true }))) {
    addOnce(parts.migrations, name, { part, place: within(place, `migrations[${JSON.stringify(name)}]`) });
  }
  if (config.sampleData) parts.sampleData.push(config.sampleData.bind(config));
  parts.webhooks.push(...(config.webhooks ?? []));
  for (const schedule of checkList(config.schedules, ScheduleShape, within(place, "schedules"))) {
    addOnce(parts.schedules, schedule.part.name, schedule);
  }
  if (config.store) addStore(parts, { part: config.store, place: within(place, "store") });
}

function addStore(parts: Parts, store: Placed<StoreOptions>): void {
  parts.store ??= store;
  if (parts.store.part === store.part) return;
  throw new SetupError(`${parts.store.place} and ${store.place} both set up the fleet's one store. Remove one.`);
}

const nameAndVersion = (agent: Agent): string => `${agent.name} ${describeAgent(agent).version}`;

/** Versions stand side by side in one list. Two configs that each have an agent of one name have collided. */
function addAgent({ agents }: Parts, agent: Placed<Agent>): void {
  const listOf = ({ place }: Placed<Agent>): string => place.slice(0, place.lastIndexOf("["));
  const first = [...agents.values()].find(({ part }) => part.name === agent.part.name);
  if (agents.get(nameAndVersion(agent.part))?.part === agent.part) return;
  if (first && listOf(first) !== listOf(agent)) throw duplicate(agent.part.name, first.place, agent.place);
  agents.set(nameAndVersion(agent.part), agent);
}

function addTools(parts: Parts, tools: Tool[] | undefined, place: string): void {
  const foreign = tools?.find((tool) => "invoke" in Object(tool));
  if (foreign) {
    throw new SetupError(
      `${place}[${JSON.stringify(foreign.name)}] is a LangChain tool, which is listed nowhere. Give it to the graph itself, through adoptTool.`,
    );
  }
  for (const tool of checkList(tools, ToolShape, place)) {
    addOnce(parts.tools, tool.part.name, tool);
    const { database } = tool.part;
    if (database) addOnce(parts.databases, database.name, { part: database, place: within(tool.place, "database") });
  }
}

/** One part may be reached by several ways, as a tool that two agents share is; two parts may not share a name. */
function addOnce<Part>(known: Map<string, Placed<Part>>, name: string, placed: Placed<Part>): void {
  const first = known.get(name);
  if (!first) known.set(name, placed);
  else if (first.part !== placed.part) throw duplicate(name, first.place, placed.place);
}

function duplicate(name: string, first: string, second: string, advice = "Rename or remove one."): SetupError {
  return new SetupError(`${first} and ${second} are both named "${name}". ${advice}`);
}

function checkList<Part extends { name: string }>(
  list: Part[] = [],
  shape: z.ZodType,
  place: string,
  versioned?: (part: Part) => string,
): Placed<Part>[] {
  return Array.from(list, (part, index) => {
    // Until its shape is checked, an entry may be anything; a failed import leaves undefined.
    const name: unknown = part?.name;
    const named = `${place}[${typeof name === "string" && name ? JSON.stringify(name) : index}]`;
    assertShape<Part>(part, shape, named);
    const first = list.findIndex((other) => other.name === name && versioned?.(other) === versioned?.(part));
    const advice = versioned && "Rename or remove one, or give each its own version.";
    if (first < index) throw duplicate(part.name, `${place}[${first}]`, `${place}[${index}]`, advice);
    return { part, place: named };
  });
}

function checkForm({ part, place }: Placed<Agent>): void {
  const forms = (["instructions", "graph", "run"] as const).filter((form) => part[form] !== undefined);
  const loopOption = ["maxToolCalls", "argumentRetries", "onToolError"].find((option) => option in part);
  if (loopOption && !part.instructions) throw new SetupError(`${place}.${loopOption} works only with instructions.`);
  if (part.instructions && part.returns && part.tools?.some((tool) => tool?.name === RESULT_TOOL)) {
    throw new SetupError(
      `${place} has returns, for which its model calls ${RESULT_TOOL}. Rename your tool of that name.`,
    );
  }
  if (forms.length === 1) return;
  const found = forms.length === 0 ? "none" : forms.join(" and ");
  throw new SetupError(`${place} needs exactly one of instructions, graph and run, but has ${found}.`);
}

function checkPartners({ part, place }: Placed<Agent>, agents: string[]): void {
  for (const option of ["delegates", "handoffs"] as const) {
    const names = part[option];
    const unknown = Array.isArray(names) ? names.find((name) => !agents.includes(name)) : undefined;
    if (unknown === undefined) continue;
    throw new SetupError(
      `${place}.${option} names the unknown agent "${unknown}". The agents are ${agents.join(", ")}.`,
    );
  }
}

function readSchedule({ part, place }: Placed<NewSchedule>, parts: Parts): CheckedSchedule {
  const agents = Array.from(parts.agents.values(), (placed) => placed.part);
  const agent = agents.find(({ name }) => name === part.agent);
  if (!agent) {
    const names = [...new Set(agents.map(({ name }) => name))].join(", ");
    throw new SetupError(`${place}.agent names the unknown agent "${part.agent}". The agents are ${names}.`);
  }
  try {
    const schedule = checkSchedule(part);
    const fault = faultInData(describeAgent(agent), schedule.input.data);
    if (fault !== undefined) throw new SetupError(`${place}.data: ${fault}.`);
    return schedule;
  } catch (error) {
    throw error instanceof Refusal ? new SetupError(`${place}.${error.message}.`) : error;
  }
}

function assertShape<Part>(value: unknown, shape: z.ZodType, place: string): asserts value is Part {
  const issues = shape.safeParse(value).error?.issues ?? [];
  // A misspelt option also leaves a required one missing, and is the better clue.
  const issue = issues.find(({ code }) => code === "unrecognized_keys") ?? issues[0];
  if (!issue) return;

  const at = issue.path.reduce<string>(
    (path, key) => (typeof key === "number" ? `${path}[${key}]` : within(path, String(key))),
    place,
  );
  const subject = at || "the default export";
  if (issue.code === "unrecognized_keys")
    throw new SetupError(`${subject} has no option "${issue.keys[0]}". ${issue.message}.`);
  const found = issue.path.reduce<unknown>((parent, key) => Reflect.get(Object(parent), key), value);
  throw new SetupError(`${subject} ${describe(found)}. It must be ${issue.message}.`);
}

const MAY_HOLD_PASSWORD = /:\/\/.*@|password=/is;

function describe(value: unknown): string {
  if (value === undefined) return "is missing";
  if (typeof value === "string") return MAY_HOLD_PASSWORD.test(value) ? "is not valid" : `is ${JSON.stringify(value)}`;
  return Object(value) === value ? "is not valid" : `is ${inspect(value)}`;
}

function within(place: string, key: string): string {
  return place ? `${place}.${key}` : key;
}
