import { readdirSync, readFileSync } from "node:fs";

// Linux only. Its /proc counts time in hundredths of a second.
const TICK_MS = 10;

/** The CPU time of these processes and their children, living or ended. */
export function cpuMs(pids: number[]): number {
  const processes = readdirSync("/proc").map(Number).filter(Boolean).flatMap(readStat);
  const counted = processes.filter(({ pid, parent }) => pids.includes(pid) || pids.includes(parent));
  return counted.reduce((sum, { ticks }) => sum + ticks, 0) * TICK_MS;
}

export function residentMb(pids: number[]): number {
  const kilobytes = pids.map((pid) => Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]));
  return kilobytes.reduce((sum, each) => sum + each, 0) / 1024;
}

function readStat(pid: number): { pid: number; parent: number; ticks: number }[] {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    const fields = stat
      .slice(stat.lastIndexOf(")") + 2)
      .split(" ")
      .map(Number);
    return [{ pid, parent: fields[1] ?? 0, ticks: fields.slice(11, 15).reduce((sum, each) => sum + each) }];
  } catch {
    // It has just ended.
    return [];
  }
}
