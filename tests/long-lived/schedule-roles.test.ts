import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { startKeyedFleet } from "../security/keyed-fleet.ts";
import { projectFolder, runCommand, startProcess } from "../support/processes.ts";
import { createServices, queryOnce } from "../support/services.ts";

const LEAP_DAY = "0 0 29 2 *";

test("a key has its tenant's schedules, and with a list of agents only theirs, which the command manages", async () => {
  const fleet = await startKeyedFleet();
  onTestFinished(() => fleet.stop());
  const whole = await fleet.addKey();
  const { client: limited, key } = await fleet.addKey({ tenant: whole.tenant, agents: ["city"] });
  const stranger = await fleet.addKey();
  const hidden = { name: "hidden", cron: LEAP_DAY, agent: "router", text: "Hello" };
  await Promise.all([whole, stranger].map(({ client }) => client.createSchedule(hidden)));

  const env = { TASKFLEET_URL: fleet.url, TASKFLEET_API_KEY: key };
  const command = (...args: string[]) => runCommand(["schedules", ...args], { env });
  const options = ["--cron", LEAP_DAY, "--timezone", "Asia/Tokyo", "--agent", "city", "--text", "ask"];
  expect((await command("create", "mine", ...options)).stdout).toMatch(/next tick of mine .*-02-29 00:00:00 in Asia/);
  const [taskId] = /[\da-f-]{36}/.exec((await command("run", "mine")).stdout)!;
  await fleet.query("update taskfleet.schedules set next_at = now(), due_at = now() where name = 'mine'");
  await expect.poll(async () => (await limited.schedule("mine")).skips).toBe(1);
  const [listed, shown, busy] = await Promise.all([command("list"), command("show", "mine"), command("run", "mine")]);
  expect(listed.stdout).toMatch(/^NAME.*\nmine .*skipped \(overlap\)\n$/);
  expect(shown.stdout).toMatch(new RegExp(`Skipped +1, .* its last task was open\\nTask +${taskId}`));
  expect(busy).toMatchObject({ code: 1, stderr: expect.stringContaining(`${taskId} of the schedule "mine"`) });

  await expect(limited.createSchedule({ ...hidden, name: "other" })).rejects.toMatchObject({ status: 403 });
  await expect(limited.replaceSchedule({ ...hidden, name: "mine" })).rejects.toMatchObject({ status: 403 });
  await expect(limited.replaceSchedule({ ...hidden, agent: "city" })).rejects.toMatchObject({ status: 404 });
  expect((await whole.client.schedules()).items).toMatchObject([hidden, { name: "mine", agent: "city" }]);
  expect((await stranger.client.schedules()).items).toMatchObject([hidden]);
  await expect(stranger.client.get(taskId)).rejects.toMatchObject({ status: 404 });
});

test("with the roles apart, a worker that is killed inside a tick leaves it whole to the next", async () => {
  const services = await createServices();
  const holder = new pg.Client(services.databaseUrl);
  onTestFinished(() => holder.end().finally(() => services.stop()));
  const project = async (...names: string[]) => {
    const schedules = JSON.stringify(names.map((name) => ({ name, cron: LEAP_DAY, agent: "parrot", text: name })));
    const config = `export default { agents: [{ name: "parrot", description: "Repeats", run: (ctx) => ctx.text }], schedules: ${schedules} }`;
    return {
      services,
      env: { TASKFLEET_LEASE_MS: "1500" },
      cwd: await projectFolder({ "taskfleet.config.mjs": config }),
    };
  };
  const first = await project("held", "free");
  await runCommand(["migrate"], first);
  const [gateway, worker] = await Promise.all([startProcess(["gateway"], first), startProcess(["worker"], first)]);
  const client = createClient({ url: gateway.gatewayUrl! });
  const answers = async () => (await client.list()).items.map(({ text }) => String(text)).toSorted();

  // The lock stops one tick after its task has been inserted, and before its schedule is advanced.
  await holder.connect();
  worker.signal("SIGSTOP");
  await holder.query("update taskfleet.schedules set next_at = '2024-02-29Z', due_at = now()");
  await holder.query("begin; select from taskfleet.schedules where name = 'held' for update");
  worker.signal("SIGCONT");
  await expect.poll(answers).toEqual(["free"]);
  const blocked = "select from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()";
  await expect.poll(() => queryOnce(services.databaseUrl, blocked)).not.toEqual([]);
  await worker.kill("SIGKILL");
  await holder.query("rollback");

  // A lone worker adds what its config has, and removes nothing.
  await startProcess(["worker"], await project("held", "new"));
  await expect.poll(answers).toEqual(["free", "held"]);
  const { items } = await client.schedules();
  expect(items.map(({ name, lastTask, skips }) => [name, lastTask !== null, skips])).toEqual([
    ["free", true, 0],
    ["held", true, 0],
    ["new", false, 0],
  ]);
});
