import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { defineAgent } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { checkTasks } from "../../workers/agent/replay/check-tasks.ts";
import { replay } from "../../workers/agent/replay/replay.ts";
import { held, site } from "../runtime/site.ts";
import { ended } from "../support/notes.ts";
import { runCommand, startProcess } from "../support/processes.ts";
import { createServices, queryOnce } from "../support/services.ts";

const log = createLog("silent");

const agentsFor = (requests: string[]) => [
  defineAgent({
    name: "parent",
    description: "Maps",
    delegates: ["child"],
    run: async (ctx) => (await ctx.map("child", requests, { concurrency: 2 })).map(({ text }) => text).join(),
  }),
  defineAgent({
    name: "child",
    description: "Echoes, or asks",
    run: async (ctx) => (ctx.text === "ask" ? (await ctx.ask("What?")).text : ctx.text),
  }),
];
const [before, after] = [agentsFor(["a", "ask", "a"]), agentsFor(["a", "ask", "b"])];

it("names other requests in a check and a replay, and holds the task until the earlier code is back", async () => {
  const { deploy, settings } = await site();
  const db = createPool(settings.databaseUrl, log, 1);
  onTestFinished(() => db.end());
  const task = await (await deploy(before)).submit({ agent: "parent", text: "go", wait: true });

  expect(await checkTasks(before, { db, settings, log, build: "next" })).toMatchObject({
    incompatible: [],
    undecided: [],
  });
  expect((await checkTasks(after, { db, settings, log, build: "next" })).incompatible).toMatchObject([
    { taskId: task.id, message: expect.stringMatching(/mapped child over 3 requests.*other arguments/) },
  ]);

  let client = await deploy(after);
  await client.answer(task.id, { text: "this" });
  await held(client, task.id);
  client = await deploy(before);
  expect((await ended(client, task.id)).text).toBe("a,this,a");

  const trace = await client.trace(task.id);
  expect(await replay(trace, before, { settings, log })).toMatchObject({ matches: true, tasks: 4, notes: [] });
  expect((await replay(trace, after, { settings, log })).differences).toMatchObject([
    { kind: "delegation", change: "changed", recorded: { text: "a" }, replayed: { text: "b" } },
  ]);
  await expect(replay(await client.trace(task.id, { limit: 2 }), before, { settings, log })).rejects.toThrow(
    "no limit",
  );
});

it("finishes a map whose only process is killed in the middle, with each write made once", async () => {
  const services = await createServices();
  onTestFinished(() => services.stop());
  const config = fileURLToPath(new URL("map.config.ts", import.meta.url));
  const start = (env = {}) =>
    startProcess(["start"], { services, config, env: { TASKFLEET_LEASE_MS: "1500", ...env } });
  await runCommand(["migrate"], { services, config });

  const first = await start({ HANG_AT: "30" });
  const { id } = await createClient({ url: first.gatewayUrl! }).submit({ agent: "parent", text: "60" });
  await expect.poll(() => first.output()).toContain("hanging");
  await first.kill("SIGKILL");

  const numbers = Array.from({ length: 60 }, (_, item) => item);
  const client = createClient({ url: (await start()).gatewayUrl! });
  expect((await ended(client, id)).text).toBe(numbers.join());
  const written = await queryOnce(services.databaseUrl, "select item from written order by item");
  expect(written.map(({ item }) => item)).toEqual(numbers);
});
