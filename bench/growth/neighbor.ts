import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { completeRaw } from "./workloads.ts";

// Another tenant, in a process of its own, so that building and reading large requests does not add to its times.

const EVERY_MS = 25;
const WARM_UP_TASKS = 500;

/** Runs `work` while that tenant sends a small task 40 times a second, and gives how long each took. */
export async function latenciesDuring(url: string, apiKey: string, work: () => Promise<unknown>): Promise<number[]> {
  const neighbor = fork(fileURLToPath(import.meta.url), [url, apiKey]);
  try {
    await once(neighbor, "message");
    await work();
    neighbor.send("stop");
    return z.array(z.number()).parse((await once(neighbor, "message"))[0]);
  } finally {
    neighbor.kill();
  }
}

async function beNeighbor([url = "", apiKey = ""]: string[]): Promise<void> {
  const body = Buffer.from(JSON.stringify({ agent: "echo", text: "hello", wait: true }));
  async function timeOne(): Promise<number> {
    const sentAt = performance.now();
    await completeRaw(url, apiKey, body);
    return performance.now() - sentAt;
  }
  for (let count = 0; count < WARM_UP_TASKS; count++) await timeOne();
  const stop = new AbortController();
  process.once("message", () => stop.abort()).send?.("ready");
  // Tasks are sent on time whether or not earlier ones have ended, so a stall counts against all that it delays.
  const latencies: Promise<number>[] = [];
  for (; !stop.signal.aborted; await sleep(EVERY_MS)) latencies.push(timeOne());
  process.send?.(await Promise.all(latencies));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await beNeighbor(process.argv.slice(2));
