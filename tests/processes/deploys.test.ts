import pLimit from "p-limit";
import { expect, it, onTestFinished } from "vitest";
import { freePort } from "../../apps/launcher/services/ports.ts";
import { createClient } from "../../sdk/client/index.ts";
import { projectFolder, runCommand, startProcess } from "../support/processes.ts";
import { createServices, queryOnce } from "../support/services.ts";

const TASKS = 2_000;

const CONFIG = `
  import { defineAgent, defineConfig, defineTool } from "taskfleet";
  import { z } from "zod";
  import { question } from "./words.ts";

  const record = defineTool({
    name: "record",
    description: "Records",
    kind: "write",
    input: z.object({ text: z.string() }),
    output: z.object({}),
    run: ({ text }, { db }) => db.query("insert into records values ($1)", [text]).then(() => ({})),
  });
  const dunning = defineAgent({
    name: "dunning",
    description: "Chases an invoice",
    tools: [record],
    async run(ctx) {
      await ctx.call(record, { text: "mail" }, { key: "mail" });
      const { text } = await ctx.ask(question);
      if (text !== "Paid") await ctx.call(record, { text: "late fee" }, { key: "fee" });
      return text;
    },
  });
  export default defineConfig({ agents: [dunning], migrations: { records: "create table records (text text)" } });`;

/** Nobody sets a version or a build id here. Only a file that the config imports tells the builds apart. */
const project = (question: string) =>
  projectFolder({ "taskfleet.config.ts": CONFIG, "words.ts": `export const question = "${question}";` });

it("names the waiting tasks that a deploy would break, holds them if it goes ahead, and loses no answer", async () => {
  const services = await createServices();
  onTestFinished(() => services.stop());
  const env = { TASKFLEET_TOOLS_PORT: String(await freePort()), TASKFLEET_LEASE_MS: "10000" };
  const build = async (question: string) => ({ services, env, cwd: await project(question) });
  const [old, reworded, oldAgain] = await Promise.all([build("Paid?"), build("Settled?"), build("Paid?")]);
  const count = async (rows: string) =>
    (await queryOnce(services.databaseUrl, `select count(*)::int from ${rows}`))[0].count;
  const tasksThat = (condition: string) =>
    expect.poll(() => count(`taskfleet.tasks where ${condition}`), { interval: 250 });
  const startWorker = (options: typeof old) => startProcess(["worker", "--concurrency", "500"], options);

  await runCommand(["migrate"], old);
  const [gateway, first] = await Promise.all([
    startProcess(["gateway"], old),
    startWorker(old),
    startProcess(["tools"], old),
  ]);
  const client = createClient({ url: gateway.gatewayUrl! });
  const limit = pLimit(50);
  const ids = await Promise.all(
    Array.from({ length: TASKS }, () => limit(async () => (await client.submit("Chase")).id)),
  );
  const answer = (some: string[]) => Promise.all(some.map((id) => limit(() => client.answer(id, { text: "Paid" }))));
  await tasksThat("state = 'input-required'").toBe(TASKS);

  expect(await runCommand(["check"], oldAgain)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`${TASKS} would fit`),
  });
  const checked = await runCommand(["check", "--json"], reworded);
  const { incompatible } = JSON.parse(checked.stdout);
  expect(checked.code).toBe(1);
  expect(incompatible.map(({ taskId }) => taskId).toSorted()).toEqual(ids.toSorted());
  expect(incompatible[0].message).toContain('had asked "Paid?"');

  await first.kill("SIGTERM");
  const deployed = await startWorker(reworded);
  await answer(ids.slice(0, TASKS / 2));
  await tasksThat("waiting = 'incompatible'").toBe(TASKS / 2);

  const beside = await startWorker(oldAgain);
  await answer(ids.slice(TASKS / 2, -100));
  await tasksThat("state = 'completed'").toBe(TASKS - 100);
  await beside.kill("SIGTERM");
  await answer(ids.slice(-100));
  await tasksThat("waiting = 'incompatible'").toBe(100);

  await deployed.kill("SIGTERM");
  await startWorker(old);
  await tasksThat("state = 'completed' and text = 'Paid'").toBe(TASKS);
  expect([await count("records"), await count("records where text = 'mail'")]).toEqual([TASKS, TASKS]);
}, 400_000);
