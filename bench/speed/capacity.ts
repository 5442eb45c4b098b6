import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { once } from "node:events";
import pLimit from "p-limit";
import { z } from "zod";
import { spawnRole } from "../../apps/launcher/role-process.ts";
import { CLIENTS, inOneProcess, type Plan } from "./contenders.ts";
import { fillHistory } from "./history.ts";
import { measure, quantile, type Ask } from "./load.ts";
import { withSlowModel } from "./model-server.ts";
import { residentMb } from "./proc.ts";
import { a2aAnswer, check, open, send } from "./requests.ts";
import { BENCH_CONFIG, FREE_PORTS, type Rig } from "./rig.ts";

const Submitted = z.object({ id: z.string() });
const Answered = z.object({ text: z.string() });
const ALARMS_APART_MS = 20;
const IDLE_MS = 30_000;
const NEVER_MS = 3_600_000;

/** The figures that have no peer. */
export const capacities: Record<string, (rig: Rig, plan: Plan) => Promise<void>> = {
  "look-ups": (rig, plan) =>
    rig.withSite(async (site) => {
      site.migrate();
      const { url } = await site.role(["start"]);
      const ask: Ask = async () => {
        const answer = await a2aAnswer(`${url}/a2a/router`, "Get customer information for ID 1");
        check(answer.includes("Alice Johnson") || answer, true);
      };
      const roundMs = Math.max(plan.roundMs, 60_000 * plan.scale);
      const { perSecond } = await measure(site, { ...plan, roundMs, rounds: 1 }, { ask, clients: CLIENTS });
      plan.report(`customer look-ups a second through router, for ${roundMs / 1000} s`, perSecond);
    }),

  timers: (rig, plan) =>
    rig.withSite(async (site) => {
      const url = await inOneProcess(site);
      await fillHistory(site, url, { sleeper: 100_000 * plan.scale });
      const count = 1_000 * plan.scale;
      const firstAt = Date.now() + plan.warmUpMs;
      const alarms = Array.from({ length: count }, async (_, number) => {
        const text = new Date(firstAt + number * ALARMS_APART_MS).toISOString();
        return Number(Answered.parse(await send(`${url}/api/tasks`, { agent: "alarm", text, wait: true })).text);
      });
      const lateMs = await Promise.all(alarms);
      check(lateMs.filter((ms) => !(ms >= 0)).length, 0);
      plan.report(`${count} timers, ms late at p50`, quantile(lateMs, 0.5));
      plan.report(`${count} timers, ms late at p99`, quantile(lateMs, 0.99));
    }),

  streams: (rig, plan) =>
    rig.withSite(async (site) => {
      site.migrate(BENCH_CONFIG);
      const { url, pid } = await site.role(["gateway"]);
      const count = 10_000 * plan.scale;
      // With no worker the tasks stay open, and so do their streams.
      const streams = await inParallel(count, async () => {
        const stream = await open(`${url}/api/tasks/${await submit(url, "echo")}/events`);
        check(stream.statusCode, 200);
        await once(stream, "data");
        return stream;
      });
      await sleep(plan.roundMs);
      check(streams.filter(({ closed }) => closed).length, 0);
      plan.report(`gateway MB with ${count} open streams`, residentMb([pid]));
      for (const stream of streams) stream.destroy();
    }),

  runs: (rig, plan) =>
    rig.withSite((site) =>
      withSlowModel(NEVER_MS, async (model) => {
        const env = { ...BENCH_CONFIG, ...model.settings };
        const count = 1_000 * plan.scale;
        site.migrate(env);
        const { url } = await site.role(["gateway"]);
        const { pid } = await site.role(["worker", "--concurrency", String(count)], env);
        await inParallel(count, () => submit(url, "chat"));
        while (model.waiting < count) await sleep(100);
        plan.report(`worker MB with ${count} runs waiting on a model`, residentMb([pid]));
      }),
    ),

  async start({ folder }, plan) {
    const env = { ...FREE_PORTS, TASKFLEET_DATA_DIR: join(folder, "local") };
    const seconds: number[] = [];
    for (let round = 0; round <= plan.rounds; round++) {
      const startedAt = performance.now();
      const role = await spawnRole(["start"], { cwd: folder, env });
      seconds.push((performance.now() - startedAt) / 1000);
      if (round === plan.rounds) {
        await sleep(IDLE_MS * plan.scale);
        plan.report("idle start MB", residentMb([role.pid]));
      }
      await role.kill("SIGTERM");
    }
    plan.report("warm start with local services, s", quantile(seconds.slice(1), 0.5));
  },
};

async function submit(url: string, agent: string): Promise<string> {
  return Submitted.parse(await send(`${url}/api/tasks`, { agent, text: "Hello" })).id;
}

function inParallel<Result>(count: number, make: () => Promise<Result>): Promise<Result[]> {
  const limit = pLimit(CLIENTS);
  return Promise.all(Array.from({ length: count }, () => limit(make)));
}
