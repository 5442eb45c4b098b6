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

const echo = contenders.fleetEcho(CLIENTS);
const comparisons: Record<string, Comparison> = {
  echo: { ours: echo, peer: contenders.sdkEcho("database", CLIENTS), figure: "perSecond", reach: 3 },
  "echo-memory": { ours: echo, peer: contenders.sdkEcho("memory", CLIENTS), figure: "perSecond", reach: 0.5 },
  "echo-dbos": { ours: echo, peer: contenders.dbosEcho, figure: "perSecond", reach: 3 },
  agent: { ours: contenders.fleetAgent, peer: contenders.sdkAgent, figure: "perSecond", reach: 2.5 },
  latency: { ours: contenders.fleetEcho(1), peer: contenders.sdkEcho("database", 1), figure: "p50Ms", reach: 0.6 },
  "first-token": {
    ours: contenders.firstToken("fleet"),
    peer: contenders.firstToken("directly"),
    figure: "p50Ms",
    reach: 1.15,
  },
  "scale-out": { ours: contenders.scaledOut(4), peer: contenders.scaledOut(1), figure: "perSecond", reach: 3.6 },
  history: { ours: contenders.fleetWithHistory, peer: echo, figure: "perSecond", reach: 0.85 },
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
  ...(flags.quick ? { warmUpMs: 3_000, roundMs: 1_500, scale: 0.05 } : { warmUpMs: 8_000, roundMs: 5_000, scale: 1 }),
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
