import { fillHistory } from "./history.ts";
import { Note } from "./instant-model.ts";
import { measure, type Ask, type Figures, type Pace } from "./load.ts";
import { FIRST_WORD, MODEL_ANSWER, withSlowModel } from "./model-server.ts";
import { a2aRequest, a2aSend, check, open, send, timeOfFirst } from "./requests.ts";
import { BENCH_CONFIG, type Environment, type Site } from "./rig.ts";

/** Sets one system up on its site, and measures one kind of work on it. */
export type Contender = (site: Site, plan: Plan) => Promise<Figures>;

export interface Plan extends Pace {
  /** LangGraph's code takes long to be compiled. */
  agentWarmUpMs: number;
  /** Scales the sizes down, for a quick run. */
  scale: number;
  /** Notes a figure that has no peer. */
  report(name: string, value: number): void;
}

export const CLIENTS = 64;
const SLOTS = 10;

/** Starts a fleet, and resolves with its gateway's URL. */
type Layout = (site: Site, env?: Environment) => Promise<string>;

export const inOneProcess: Layout = async (site, env = {}) => {
  site.migrate(BENCH_CONFIG);
  return withPausedAgent((await site.role(["start"], { ...BENCH_CONFIG, ...env })).url);
};

export const withRolesApart: Layout = async (site) => {
  site.migrate(BENCH_CONFIG);
  const [{ url }, { toolsUrl }] = await Promise.all([site.role(["gateway"]), site.role(["tools"], BENCH_CONFIG)]);
  await site.role(["worker"], { ...BENCH_CONFIG, TASKFLEET_TOOLS_URL: toolsUrl });
  return withPausedAgent(url);
};

/** Every change must take account of paused agents, as of the config's standing webhook. */
async function withPausedAgent(url: string): Promise<string> {
  await send(`${url}/api/agents/paused/pause`, {});
  return url;
}

export const fleetEcho =
  (clients: number, layout = inOneProcess): Contender =>
  async (site, plan) =>
    measure(site, plan, { ask: a2aSend(`${await layout(site)}/a2a/echo`), clients, warmUpClients: CLIENTS });

export const sdkEcho =
  (store: "database" | "memory", clients: number): Contender =>
  async (site, plan) => {
    const url = await site.program("peers/sdk-echo.ts", { STORE: store });
    return measure(site, plan, { ask: a2aSend(url), clients, warmUpClients: CLIENTS });
  };

export const dbosEcho =
  (way: "queued" | "direct"): Contender =>
  async (site, plan) => {
    const url = await site.program("peers/dbos-echo.ts", { WAY: way });
    const ask: Ask = async (text) => check(Note.parse(await send(url, { text })).text, text);
    return measure(site, plan, { ask, clients: CLIENTS });
  };

export const fleetAgent =
  (layout: Layout): Contender =>
  async (site, plan) =>
    saveNotes(site, plan, `${await layout(site)}/a2a/notes`);

export const sdkAgent: Contender = async (site, plan) => {
  const mcpUrl = await site.program("peers/mcp-notes.ts");
  return saveNotes(site, plan, await site.program("peers/sdk-agent.ts", { MCP_URL: mcpUrl }));
};

async function saveNotes(site: Site, plan: Plan, url: string): Promise<Figures> {
  const save = a2aSend(url, (text) => `Saved ${text}`);
  let sent = 0;
  const pace = { ...plan, warmUpMs: plan.agentWarmUpMs };
  const figures = await measure(site, pace, { ask: (text) => (sent++, save(text)), clients: CLIENTS });
  check((await site.db.query<{ count: number }>("select count(*)::int from notes")).rows[0]?.count, sent);
  return figures;
}

export const firstToken =
  (through: "fleet" | "directly"): Contender =>
  (site, plan) =>
    withSlowModel(200, async (model) => {
      const url = through === "fleet" ? await inOneProcess(site, model.settings) : undefined;
      const start = (text: string) =>
        url
          ? open(`${url}/a2a/chat`, a2aRequest("SendStreamingMessage", text))
          : open(`${model.url}/chat/completions`, { stream: true, messages: [{ role: "user", content: text }] });
      const ask: Ask = async (text) => timeOfFirst(await start(text), FIRST_WORD, "Lastly");
      return measure(site, plan, { ask, clients: 1, warmUpClients: CLIENTS });
    });

export const scaledOut =
  (workers: number): Contender =>
  (site, plan) =>
    withSlowModel(1_000, async (model) => {
      const env = { ...BENCH_CONFIG, ...model.settings };
      site.migrate(env);
      const { url } = await site.role(["gateway"]);
      const args = ["worker", "--agents", "chat", "--concurrency", String(SLOTS)];
      await Promise.all(Array.from({ length: workers }, () => site.role(args, env)));
      return measure(site, plan, { ask: a2aSend(`${url}/a2a/chat`, () => MODEL_ANSWER), clients: 2 * SLOTS * workers });
    });

export const fleetWithSleepers: Contender = async (site, plan) => {
  const url = await inOneProcess(site);
  await fillHistory(site, url, { sleeper: 100_000 * plan.scale });
  return measure(site, plan, { ask: a2aSend(`${url}/a2a/echo`), clients: CLIENTS });
};

export const fleetWithHistory: Contender = async (site, plan) => {
  const url = await inOneProcess(site);
  await fillHistory(site, url, { echo: 1_000_000 * plan.scale, asker: 100_000 * plan.scale });
  const figures = await measure(site, plan, { ask: a2aSend(`${url}/a2a/echo`), clients: CLIENTS });
  const { rows } = await site.db.query<{ id: string }>("select id from taskfleet.tasks order by random() limit 5000");
  const paths = {
    "list the newest": () => "",
    "list the paused": () => "?state=input-required",
    "list the failed, of which there are none": () => "?state=failed",
    fetch: () => `/${rows[Math.floor(Math.random() * rows.length)]?.id}`,
  };
  for (const [name, path] of Object.entries(paths)) {
    const ask: Ask = async () => {
      await send(`${url}/api/tasks${path()}`);
    };
    const { p50Ms } = await measure(site, { warmUpMs: 300, roundMs: 500, rounds: 3 }, { ask, clients: 1 });
    plan.report(`history: ${name}, p50 ms`, p50Ms);
  }
  return figures;
};
