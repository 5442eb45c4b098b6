// How cost grows with size, and what the heaviest task costs another tenant: npm run bench:growth -- [name…]
import { join } from "node:path";
import { startTcpProxy } from "../../apps/drill/tcp-proxy.ts";
import { createClient, type NewTask } from "../../sdk/client/index.ts";
import { fleetRedisUrl } from "../../shared/agents/index.ts";
import { openBackend } from "../../shared/backend.ts";
import { createPool } from "../../shared/db/index.ts";
import { createKey } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { describeMachine } from "../keyed-fleet.ts";
import { quantile } from "../speed/load.ts";
import { cpuMs } from "../speed/proc.ts";
import { startRig, type Environment, type Site } from "../speed/rig.ts";
import { latenciesDuring } from "./neighbor.ts";
import { completeRaw, noise, workloads, type Fleet, type Workload } from "./workloads.ts";

const SCALE = 10;
const MAX_GROWTH = 12;
const MAX_P99_MS = 250;
const HEAVY_ROUNDS = 5;
const CONFIG = { TASKFLEET_CONFIG: join(import.meta.dirname, "fleet.config.ts") };

/** The heaviest that the limits allow, each of its kind. */
const heavyTasks: Record<string, (round: number) => NewTask> = {
  "heavy-file": () => ({ agent: "heavy", text: noise(4_000_000), files: [{ bytes: noise(34_952_532) }] }),
  "heavy-data": (round) => ({
    agent: "echo",
    text: "see",
    data: Array.from({ length: 150_000 }, (_, id) => ({ id, round })),
  }),
  "heavy-tree": () => ({ agent: "branch", text: "5 98", metadata: { notes: noise(260_000) } }),
  "heavy-map": () => ({ agent: "mapper", text: "2000" }),
};

interface Cost {
  cpuMs: number;
  readKb: number;
  storedKb: number;
}

/** A gateway, a tool service and a worker, each a process. Resolves with the gateway's URL. */
async function startRoles(site: Site, settings: Environment): Promise<string> {
  site.migrate(CONFIG);
  const env = { ...CONFIG, ...settings };
  const [{ url }, { toolsUrl }] = await Promise.all([site.role(["gateway"], env), site.role(["tools"], env)]);
  await site.role(["worker"], { ...env, TASKFLEET_TOOLS_URL: toolsUrl });
  return url;
}

async function measureGrowth(site: Site, workload: Workload): Promise<[Cost, Cost]> {
  const proxied = new URL(site.databaseUrl);
  const proxy = await startTcpProxy([Number(proxied.port)]);
  proxied.port = String(proxy.port);
  let bytesRead = 0;
  proxy.cutAt = (chunk) => {
    bytesRead += chunk.length;
    return false;
  };
  const url = await startRoles(site, { DATABASE_URL: proxied.href, TASKFLEET_AUTH: "none" });
  const log = createLog("warn");
  const db = createPool(site.databaseUrl, log, 1);
  const redisUrl = await fleetRedisUrl(db, site.redisUrl).finally(() => db.end());
  const backend = await openBackend({ ...site, redisUrl, leaseMs: 60_000 }, log, { outageTimeoutMs: 5_000 });
  const fleet: Fleet = { site, url, client: createClient({ url }), backend };

  async function costOf(work: () => Promise<unknown>, repeats: number): Promise<Cost> {
    const pids = [...site.pids, ...site.serverPids];
    const stored = await bytesStored(site);
    const before = { cpu: cpuMs(pids), read: bytesRead };
    for (let count = 0; count < repeats; count++) await work();
    const used = { cpuMs: (cpuMs(pids) - before.cpu) / repeats, readKb: (bytesRead - before.read) / repeats / 1000 };
    return { ...used, storedKb: ((await bytesStored(site)) - stored) / repeats / 1000 };
  }

  try {
    const { size, repeats } = workload;
    const usual = await workload.prepare(fleet, size);
    // Cold code would make the usual size look dear, and the growth small.
    for (let count = 0; count < 2; count++) await costOf(usual, repeats);
    const small = await costOf(usual, repeats);
    return [small, await costOf(await workload.prepare(fleet, size * SCALE), Math.ceil(repeats / 5))];
  } finally {
    await backend.close();
    proxy.close();
  }
}

/** The live rows of the fleet's tables, as Postgres has compressed them. */
async function bytesStored({ db }: Site): Promise<number> {
  const { rows: tables } = await db.query<{ name: string }>(
    "select tablename as name from pg_tables where schemaname = 'taskfleet'",
  );
  const sums = tables.map(({ name }) => `(select coalesce(sum(pg_column_size(t.*)), 0) from taskfleet.${name} t)`);
  return Number((await db.query<{ bytes: string }>(`select ${sums.join(" + ")} as bytes`)).rows[0]?.bytes);
}

function reportGrowth(name: string, { size, unit }: Workload, [small, large]: [Cost, Cost]): boolean {
  const figures = (["cpuMs", "readKb", "storedKb"] as const).map((figure) => {
    // A list stores nothing at either size.
    const growth = large[figure] < 1 ? 1 : large[figure] / small[figure];
    return {
      growth,
      text: `${figure} ${small[figure].toFixed(0)} → ${large[figure].toFixed(0)} (${growth.toFixed(1)}×)`,
    };
  });
  console.log(`${name}, ${size} → ${size * SCALE} ${unit}: ${figures.map(({ text }) => text).join(", ")}`);
  return figures.every(({ growth }) => growth <= MAX_GROWTH);
}

async function measureNeighbor(site: Site, name: string, task: (round: number) => NewTask): Promise<boolean> {
  const url = await startRoles(site, { TASKFLEET_AUTH: "keys" });
  const keyOf = async (tenant: string) => (await createKey(site.db, { tenant, scopes: ["tasks"] })).key;
  const key = await keyOf("heavy");
  const bodies = Array.from({ length: HEAVY_ROUNDS }, (_, round) =>
    Buffer.from(JSON.stringify({ ...task(round), wait: true })),
  );
  const latencies = await latenciesDuring(url, await keyOf("neighbor"), async () => {
    for (const body of bodies) await completeRaw(url, key, body);
  });
  const [p50, p99] = [0.5, 0.99].map((share) => Math.round(quantile(latencies, share)));
  console.log(`${name}: another tenant's p50 is ${p50} ms and its p99 ${p99} ms, over ${latencies.length} tasks`);
  return Number(p99) < MAX_P99_MS;
}

const asked = process.argv.slice(2);
const unknown = asked.find((name) => !(name in workloads || name in heavyTasks));
if (unknown)
  throw new Error(
    `There is no row ${unknown}. The rows are: ${Object.keys({ ...workloads, ...heavyTasks }).join(", ")}`,
  );
const chosen = <Row>(rows: Record<string, Row>) =>
  Object.entries(rows).filter(([name]) => asked.length === 0 || asked.includes(name));

console.log(describeMachine());
const rig = await startRig();
const missed: string[] = [];
try {
  for (const [name, workload] of chosen(workloads)) {
    if (!reportGrowth(name, workload, await rig.withSite((site) => measureGrowth(site, workload)))) missed.push(name);
  }
  for (const [name, task] of chosen(heavyTasks)) {
    if (!(await rig.withSite((site) => measureNeighbor(site, name, task)))) missed.push(name);
  }
} finally {
  await rig.stop();
}
if (missed.length > 0) {
  console.log(`Over ${MAX_GROWTH} times, or ${MAX_P99_MS} ms: ${missed.join(", ")}`);
  process.exitCode = 1;
}
