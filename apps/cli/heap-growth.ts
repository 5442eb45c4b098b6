import { setFlagsFromString } from "node:v8";

// On a machine with much memory, V8 lets the young heap grow to 128 MB, and the old one to four times what is in use.
// Those limits can be set only on Node's command line, which is not ours. How fast each heap grows can be set from here.

const GROWTH = {
  /** All that a module makes survives, which would take the young heap to its limit. An idle process would keep that. */
  loading: { youngFactor: 1, oldPercent: 0 },
  /** V8's defaults. Smaller heaps cost a process that runs agents a tenth of its speed or more. */
  working: { youngFactor: 2, oldPercent: 0 },
  /** A gateway by itself mostly holds connections. */
  holding: { youngFactor: 1, oldPercent: 30 },
};

export type HeapUse = keyof typeof GROWTH;

export function setHeapGrowth(use: HeapUse): void {
  const { youngFactor, oldPercent } = GROWTH[use];
  setFlagsFromString(`--semi-space-growth-factor=${youngFactor} --heap-growing-percent=${oldPercent}`);
}
