import type { Percentiles } from "../../../sdk/client/metrics.ts";

/** Counts by key. In a histogram the key is a bin's number. */
export type Counts = Record<string, number>;

/** Each bin is this much wider than the last, so that its middle is within 5% of all that it holds. */
const GROWTH = 1.1;

export function count(counts: Counts, key: string | number, more = 1): void {
  counts[key] = (counts[key] ?? 0) + more;
}

export function binOf(ms: number): number {
  return Math.ceil(Math.log(Math.max(1, ms)) / Math.log(GROWTH));
}

export function sumCounts(all: Counts[]): Counts {
  const sum: Counts = {};
  for (const counts of all) for (const [key, more] of Object.entries(counts)) count(sum, key, more);
  return sum;
}

export function percentiles(histogram: Counts): Percentiles | null {
  // Keys that are whole numbers are listed in rising order.
  const bins = Object.entries(histogram);
  if (bins.length === 0) return null;
  const total = bins.reduce((sum, [, size]) => sum + size, 0);
  const at = (percent: number): number => {
    let left = Math.ceil((total * percent) / 100);
    const bin = Number(bins.find(([, size]) => (left -= size) <= 0)?.[0]);
    return Number(((2 * GROWTH ** bin) / (GROWTH + 1)).toFixed(2));
  };
  return { p50: at(50), p95: at(95), p99: at(99) };
}
