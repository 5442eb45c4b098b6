// The package's entry "taskfleet/langgraph". With no config file, the command makes this same call.
import { createHash } from "node:crypto";
import { relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { Graph, GraphFactory } from "../../../sdk/agent.ts";
import { defineAgent, type Agent, type Config, type GraphAgent, type StoreOptions } from "../../../sdk/index.ts";
import { messageOf, SetupError } from "../../../shared/errors.ts";
import { isFile } from "./find-config.ts";
import { addToBuild, importProjectFile, warnOfProject } from "./import-project.ts";
import { envFileOf, loadAppEnv, pathIn, readLangGraphFile, unusedKeys, type LangGraphFile } from "./langgraph-file.ts";

/** The options of a graph agent, except those that its graph could not reach. */
export type GraphOptions = Partial<
  Omit<GraphAgent, "graph" | "tools" | "delegates" | "handoffs" | "skills" | "model" | "fallbackModel" | "offline">
>;

const SETTING = /^(TASKFLEET_.*|DATABASE_URL|REDIS_URL|HOST|PORT)$/;
const MAX_NAME = 64;

/**
 * Reads a `langgraph.json` and its env file, and gives a config with an agent for each graph. A relative path starts at
 * the current folder. `options` adds to the agents, by their graphs' ids.
 *
 * @example
 * import { loadLangGraphApp } from "taskfleet/langgraph";
 *
 * const app = await loadLangGraphApp("langgraph.json", { agent: { budget: { costUsd: 1 } } });
 * export default defineConfig({ include: [app] });
 */
export async function loadLangGraphApp(
  path: string | URL,
  options: Record<string, GraphOptions> = {},
): Promise<Config> {
  const file = relative(".", path instanceof URL ? fileURLToPath(path) : path);
  const app = readLangGraphFile(file);
  const ids = Object.keys(app.graphs);
  const unknown = Object.keys(options).find((id) => !ids.includes(id));
  if (unknown !== undefined) {
    throw new SetupError(`${file} has no graph "${unknown}" to give options to. Its graphs are ${ids.join(", ")}.`);
  }
  loadVariables(file);
  addToBuild(file);
  for (const note of unusedKeys(app)) warnOfProject(`${file}: ${note}`);

  const agents = new Map<string, { id: string; agent: Agent }>();
  for (const [id, { path: reference, description }] of Object.entries(app.graphs)) {
    const place = `${file}: the graph "${id}"`;
    const graph = graphOrFactory(await importExport(file, reference, place), place);
    const own = [description, propertyOf(graph, "description")].find((text) => typeof text === "string" && text.trim());
    const agent = defineAgent({
      name: agentName(id),
      description: typeof own === "string" ? own : `The LangGraph graph ${id}`,
      // The graph builds its own models, so the fleet's must need no key.
      model: "offline",
      exposesState: true,
      ...options[id],
      graph: () => graph,
    });
    const rival = agents.get(agent.name)?.id;
    if (rival !== undefined) {
      throw new SetupError(`${place} and the graph "${rival}" would both be the agent "${agent.name}". Rename one.`);
    }
    agents.set(agent.name, { id, agent });
  }
  return { agents: Array.from(agents.values(), ({ agent }) => agent), store: await storeOptions(file, app) };
}

function loadVariables(file: string): void {
  const envFile = envFileOf(file);
  if (envFile !== undefined && !isFile(envFile)) {
    warnOfProject(`${file}: there is no env file ${relative(".", envFile)}, so the app has only the environment`);
  }
  const before = { ...process.env };
  loadAppEnv(file, process.env);
  // Under a config file, the settings have been read by now. A gateway never gets this far.
  const late = Object.keys(process.env).filter((name) => SETTING.test(name) && process.env[name] && !before[name]);
  if (late.length === 0 || envFile === resolve(".env")) return;
  throw new SetupError(
    `${file}: its "env" sets ${late.join(", ")}, but a fleet with a config file reads its settings first. Set them in .env or in the environment.`,
  );
}

/** An id may be any text, and a name is part of a URL: `ReAct Agent` becomes `react-agent`. */
function agentName(id: string): string {
  const plain = id.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  if (/^[a-z0-9][\w-]*$/.test(plain) && plain.length <= MAX_NAME) return plain;
  const name = plain.replace(/[^\w-]+/g, "-").replace(/^[_-]+|-+$/g, "");
  const lostLetters = /[\p{L}\p{N}]/u.test(plain.replace(/\w/g, ""));
  if (name && !lostLetters && name.length <= MAX_NAME) return name;
  // What is left may not tell this id from another.
  const digest = createHash("sha256").update(id).digest("hex").slice(0, 6);
  return `${name.slice(0, MAX_NAME - digest.length - 1) || "graph"}-${digest}`;
}

/** `reference` is `file:export`, or only the file, for its default export. */
async function importExport(appFile: string, reference: string, place: string): Promise<unknown> {
  const [, path = reference, given = ""] = /^(.*):([^:/\\]*)$/.exec(reference) ?? [];
  const name = given.trim() || "default";
  const file = pathIn(appFile, path);
  const shown = relative(".", file) || ".";
  if (/\.py[xdi]?$/.test(file))
    throw new SetupError(`${place} is in Python. Taskfleet runs JavaScript and TypeScript.`);
  if (!isFile(file)) throw new SetupError(`${place} is in ${shown}, but there is no such file.`);

  const module = await importProjectFile(file);
  // Node gives all that a CommonJS file exports as its default, and finds only some of the names.
  const inner = module.default;
  const isCommonJs = propertyOf(inner, "__esModule") === true || !(name in module);
  const exports = isCommonJs && typeof inner === "object" && inner !== null && name in inner ? inner : module;
  if (name in exports) {
    return Promise.resolve(propertyOf(exports, name)).catch((cause: unknown) => {
      throw new SetupError(`${place} could not be built: ${messageOf(cause)}`, { cause });
    });
  }
  const names = Object.keys(module).join(", ") || "nothing";
  throw new SetupError(`${place} is the export "${name}" of ${shown}, which has no such export. It exports ${names}.`);
}

function graphOrFactory(exported: unknown, place: string): Graph | GraphFactory {
  if (typeof exported !== "function") return compiled(exported, place);
  return async (config, runtime) => compiled(await Reflect.apply(exported, undefined, [config, runtime]), place);
}

function compiled(value: unknown, place: string): Graph {
  const compile = propertyOf(value, "compile");
  let graph = value;
  try {
    if (typeof compile === "function") graph = Reflect.apply(compile, value, []);
  } catch (cause) {
    throw new SetupError(`${place} does not compile: ${messageOf(cause).replace(/\s+/g, " ")}`, { cause });
  }
  // LangGraph's server stores a graph whatever it was compiled with. This is a copy, since it may also be a subgraph.
  const withConfig = propertyOf(graph, "withConfig");
  if (typeof propertyOf(graph, "checkpointer") === "boolean" && typeof withConfig === "function") {
    graph = Object.assign(Reflect.apply(withConfig, graph, [{}]), { checkpointer: undefined });
  }
  if (isGraph(graph)) return graph;
  throw new SetupError(
    `${place} is not a graph. It must be a StateGraph, compiled or not, the result of createAgent or entrypoint, or a function that returns one.`,
  );
}

function isGraph(value: unknown): value is Graph {
  return typeof propertyOf(value, "invoke") === "function";
}

function propertyOf(value: unknown, name: string): unknown {
  return typeof value === "object" && value !== null ? Reflect.get(value, name) : undefined;
}

async function storeOptions(file: string, { store }: LangGraphFile): Promise<StoreOptions | undefined> {
  const { index, ttl } = store ?? {};
  const options: StoreOptions = {};
  if (ttl?.default_ttl) options.ttl = { minutes: ttl.default_ttl, refreshOnRead: ttl.refresh_on_read ?? undefined };
  if (index) {
    const embed = index.embed ? await embedderOf(file, index.embed) : undefined;
    options.index = { embed, dims: index.dims ?? undefined, fields: index.fields ?? undefined };
  }
  return options.ttl || options.index ? options : undefined;
}

type Embedder = NonNullable<StoreOptions["index"]>["embed"];

/** `embed` is a model's name, such as `openai:text-embedding-3-small`, or refers to an export. */
async function embedderOf(file: string, embed: string): Promise<Embedder> {
  if (!/^[^:]+\.([cm]?[jt]sx?|py)(:[^:]*)?$/.test(embed.trim())) return embed;
  const place = `${file}: "store.index.embed"`;
  const exported = await importExport(file, embed, place);
  if (isEmbedder(exported)) return exported;
  throw new SetupError(`${place} must be a LangChain embedding model, or a function of texts.`);
}

function isEmbedder(value: unknown): value is Embedder {
  return typeof value === "function" || typeof propertyOf(value, "embedDocuments") === "function";
}
