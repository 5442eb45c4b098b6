import { cpuMs, residentMb } from "./proc.ts";
import type { Site } from "./rig.ts";

/** Sends one request and checks its answer. It may give the moment that counts, if that is before its end. */
export type Ask = (text: string) => Promise<number | void>;

export interface Pace {
  warmUpMs: number;
  roundMs: number;
  rounds: number;
}

export interface Figures {
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
  /** For each task, over the contender's processes, Postgres and Redis. */
  cpuMs: number;
  /** For each task, with BEGIN, SET and COMMIT. */
  statements: number;
  memoryMb: number;
}

export interface Load {
  ask: Ask;
  clients: number;
  /** The clients of the warm-up, where `clients` would leave the code cold. */
  warmUpClients?: number;
}

/** Each figure is the median of the rounds. */
export async function measure(
  site: Site,
  pace: Pace,
  { ask, clients, warmUpClients = clients }: Load,
): Promise<Figures> {
  await drive(ask, warmUpClients, pace.warmUpMs);
  const rounds: Figures[] = [];
  for (let count = 0; count < pace.rounds; count++) rounds.push(await round(site, ask, clients, pace.roundMs));
  const middle = (figure: keyof Figures): number =>
    quantile(
      rounds.map((each) => each[figure]),
      0.5,
    );
  return {
    perSecond: middle("perSecond"),
    p50Ms: middle("p50Ms"),
    p99Ms: middle("p99Ms"),
    cpuMs: middle("cpuMs"),
    statements: middle("statements"),
    memoryMb: middle("memoryMb"),
  };
}

async function round(site: Site, ask: Ask, clients: number, ms: number): Promise<Figures> {
  const everyPid = [...site.pids, ...site.serverPids];
  await site.db.query("select pg_stat_statements_reset()");
  const cpuBefore = cpuMs(everyPid);
  const startedAt = performance.now();
  const latencies = await drive(ask, clients, ms);
  const seconds = (performance.now() - startedAt) / 1000;
  const cpu = cpuMs(everyPid) - cpuBefore;
  const { rows } = await site.db.query<{ calls: number }>(
    "select coalesce(sum(calls), 0)::int as calls from pg_stat_statements where query not like '%pg_stat_statements%'",
  );
  return {
    perSecond: latencies.length / seconds,
    p50Ms: quantile(latencies, 0.5),
    p99Ms: quantile(latencies, 0.99),
    cpuMs: cpu / latencies.length,
    statements: Number(rows[0]?.calls) / latencies.length,
    memoryMb: residentMb(site.pids),
  };
}

/** Each client sends its next request when its last is answered. Gives the latencies. */
async function drive(ask: Ask, clients: number, ms: number): Promise<number[]> {
  const latencies: number[] = [];
  const endAt = performance.now() + ms;
  async function client(_: unknown, number: number): Promise<void> {
    for (let sentAt = performance.now(); sentAt < endAt; sentAt = performance.now()) {
      const answeredAt = await ask(`request ${latencies.length} of client ${number}`);
      latencies.push((answeredAt ?? performance.now()) - sentAt);
    }
  }
  await Promise.all(Array.from({ length: clients }, client));
  return latencies;
}

export function quantile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1] ?? Number.NaN;
}
