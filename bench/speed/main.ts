import { availableParallelism, cpus } from "node:os";
import { parseArgs } from "node:util";
import { capacities } from "./capacity.ts";
import * as contenders from "./contenders.ts";
import { CLIENTS, type Contender, type Plan } from "./contenders.ts";
import type { Figures } from "./load.ts";
import { startRig } from "./rig.ts";

interface Comparison {
  ours: Contender;
  peer: Contender;
  /** Throughput should be at least `reach` times the peer's, and latency at most that. */
  figure: "perSecond" | "p50Ms";
  reach: number;
}

const { inOneProcess, withRolesApart, sdkAgent } = contenders;
const echo = contenders.fleetEcho(CLIENTS);
const sdkEcho = contenders.sdkEcho("database", CLIENTS);
const throughput = (ours: Contender, peer: Contender, reach: number): Comparison => ({
  ours,
  peer,
  reach,
  figure: "perSecond",
});
const latency = (ours: Contender, peer: Contender, reach: number): Comparison => ({
  ours,
  peer,
  reach,
  figure: "p50Ms",
});

const comparisons: Record<string, Comparison> = {
  echo: throughput(echo, sdkEcho, 3.3),
  "echo-memory": throughput(echo, contenders.sdkEcho("memory", CLIENTS), 0.4),
  "echo-dbos": throughput(echo, contenders.dbosEcho("queued"), 2.7),
  "echo-dbos-direct": throughput(echo, contenders.dbosEcho("direct"), 2),
  "echo-split": throughput(contenders.fleetEcho(CLIENTS, withRolesApart), sdkEcho, 3),
  backlog: throughput(contenders.fleetEcho(256), echo, 0.9),
  agent: throughput(contenders.fleetAgent(inOneProcess), sdkAgent, 4),
  "agent-split": throughput(contenders.fleetAgent(withRolesApart), sdkAgent, 3.5),
  latency: latency(contenders.fleetEcho(1), contenders.sdkEcho("database", 1), 1),
  "first-token": latency(contenders.firstToken("fleet"), contenders.firstToken("directly"), 1.05),
  "scale-out": throughput(contenders.scaledOut(4), contenders.scaledOut(1), 3.7),
  history: throughput(contenders.fleetWithHistory, echo, 0.9),
  sleepers: throughput(contenders.fleetWithSleepers, echo, 0.9),
};

const { values: flags, positionals } = parseArgs({
  options: { quick: { type: "boolean" }, json: { type: "boolean" } },
  allowPositionals: true,
});
const names = [...Object.keys(comparisons), ...Object.keys(capacities)];
const unknown = positionals.find((name) => !names.includes(name));
if (unknown !== undefined) {
  console.error(`There is no benchmark "${unknown}". They are: ${names.join(", ")}`);
  process.exit(2);
}
const chosen = <Item>(all: Record<string, Item>): [string, Item][] =>
  Object.entries(all).filter(([name]) => positionals.length === 0 || positionals.includes(name));
const rounded = (value: number): number => Number(value.toPrecision(3));

const also: Record<string, number> = {};
const plan: Plan = {
  ...(flags.quick
    ? { warmUpMs: 3_000, agentWarmUpMs: 6_000, roundMs: 1_500, scale: 0.05 }
    : { warmUpMs: 8_000, agentWarmUpMs: 30_000, roundMs: 5_000, scale: 1 }),
  rounds: 3,
  report: (name, value) => void (also[name] = rounded(value)),
};

const rig = await startRig();
const measured = new Map<Contender, Figures>();
async function figuresOf(contender: Contender): Promise<Figures> {
  const figures = measured.get(contender) ?? (await rig.withSite((site) => contender(site, plan)));
  measured.set(contender, figures);
  return figures;
}

const results = [];
try {
  for (const [name, { figure, reach, ...sides }] of chosen(comparisons)) {
    console.error(`Measuring ${name}`);
    const figures = { ours: await figuresOf(sides.ours), peer: await figuresOf(sides.peer) };
    const [ours, peer] = [figures.ours[figure], figures.peer[figure]];
    const reached = figure === "perSecond" ? ours / peer >= reach : ours / peer <= reach;
    results.push({
      name,
      ratio: rounded(ours / peer),
      ours: rounded(ours),
      peer: rounded(peer),
      figure,
      reach,
      reached,
      figures,
    });
  }
  for (const [name, run] of chosen(capacities)) {
    console.error(`Measuring ${name}`);
    await run(rig, plan);
  }
} finally {
  await rig.stop();
}

const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}`;
if (flags.json) console.log(JSON.stringify({ results, also, machine }));
else {
  const details = results.flatMap(({ name, figures }) =>
    Object.entries(figures).map(([side, each]): [string, object] => [
      `${name}, ${side}`,
      Object.fromEntries(Object.entries<number>({ ...each }).map(([key, value]) => [key, rounded(value)])),
    ]),
  );
  console.log(machine);
  console.table(Object.fromEntries(details));
  console.table(results, ["name", "figure", "ours", "peer", "ratio", "reach", "reached"]);
  console.table(also);
}
