import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isListening } from "../../apps/launcher/services/ports.ts";
import { projectFolder, runCommand, runProgram, startProcess } from "../support/processes.ts";
import { createServices } from "../support/services.ts";

async function submit(url, body) {
  const headers = { "content-type": "application/json" };
  return (await fetch(`${url}/api/tasks`, { method: "POST", headers, body: JSON.stringify(body) })).json();
}
const taskAt = async (url, id) => (await fetch(`${url}/api/tasks/${id}`)).json();
const configOf = (run) => `export default { agents: [{ name: "mine", description: "Mine", run: ${run} }] };`;

async function serversUp(cwd) {
  const { databaseUrl, redisUrl } = JSON.parse(await readFile(join(cwd, ".taskfleet", "services.json"), "utf8"));
  return Promise.all([databaseUrl, redisUrl].map((url) => isListening(Number(new URL(url).port))));
}

test("start's curl line returns Alice's record, roles can join it, and a restart keeps the task", async () => {
  const cwd = await projectFolder({});
  const first = await startProcess(["start"], { cwd });
  await expect.poll(first.output).toMatch(/Model +offline.*\n\nTry it:\n\n {2}curl .*\n\n$/);
  const curl = await runProgram("sh", ["-c", /curl .*/.exec(first.output())![0]], { cwd });
  const task = JSON.parse(curl.stdout);
  expect(task).toMatchObject({ state: "completed", text: expect.stringContaining("Alice Johnson") });

  const [joined, second, migrated] = await Promise.all([
    startProcess(["gateway"], { cwd }),
    runCommand(["start"], { cwd }),
    runCommand(["migrate"], { cwd }),
  ]);
  expect(await taskAt(joined.gatewayUrl, task.id)).toEqual(task);
  expect(second).toMatchObject({ code: 1, stderr: expect.stringContaining(`(process ${first.pid})`) });
  expect(migrated).toMatchObject({ code: 0, stdout: "The database is up to date.\n" });
  await joined.kill("SIGKILL");

  expect(await first.kill("SIGINT")).toEqual({ code: 0, signal: null });
  expect(await serversUp(cwd)).toEqual([false, false]);
  const restarted = await startProcess(["start"], { cwd });
  expect(await taskAt(restarted.gatewayUrl, task.id)).toEqual(task);
});

test("a signal lets a run finish, and a second exits at once", async ({ onTestFinished }) => {
  const cwd = await projectFolder({
    "taskfleet.config.ts": `import fs from "node:fs"; ${configOf(`async ({ text }) => {
      fs.writeFileSync(text + ".running", "");
      while (!fs.existsSync(text + ".released")) await new Promise((done) => setTimeout(done, 10));
      return "finished";
    }`)}`,
  });
  const services = await createServices();
  onTestFinished(() => services.stop());
  const env = { TASKFLEET_DRAIN_MS: "600000" };
  await runCommand(["migrate"], { cwd, services });
  const [gateway, patient] = await Promise.all([
    startProcess(["gateway"], { cwd, services }),
    startProcess(["worker"], { cwd, services, env }),
  ]);

  const { id } = await submit(gateway.gatewayUrl, { text: "first" });
  await expect.poll(() => existsSync(join(cwd, "first.running"))).toBe(true);
  patient.signal("SIGTERM");
  const hasty = await startProcess(["worker"], { cwd, services, env });
  await writeFile(join(cwd, "first.released"), "");
  expect(await patient.exited).toEqual({ code: 0, signal: null });
  expect(await taskAt(gateway.gatewayUrl, id)).toMatchObject({ state: "completed", text: "finished" });

  await submit(gateway.gatewayUrl, { text: "second" });
  await expect.poll(() => existsSync(join(cwd, "second.running"))).toBe(true);
  const repeat = setInterval(() => hasty.signal("SIGINT"), 100);
  expect(await hasty.exited.finally(() => clearInterval(repeat))).toEqual({ code: 130, signal: null });
});

test("--watch reloads on the same port, and keeps serving through a broken edit", async () => {
  const cwd = await projectFolder({ "taskfleet.config.ts": configOf('() => "one"'), ".env": "WORD=two" });
  const fleet = await startProcess(["start", "--watch"], { cwd });
  const answer = async () => (await submit(fleet.gatewayUrl, { text: "?", wait: true })).text;
  const reloads = () => fleet.output().split("Reloaded").length - 1;
  expect(await answer()).toBe("one");

  await writeFile(join(cwd, "taskfleet.config.ts"), configOf("() => )"));
  await expect.poll(fleet.output).toMatch(/taskfleet\.config\.ts:1:\d+: Unexpected.*\nThat change was not loaded/);
  expect(await answer()).toBe("one");

  await writeFile(join(cwd, "taskfleet.config.ts"), configOf("() => process.env.WORD"));
  await expect.poll(reloads).toBe(1);
  expect(await answer()).toBe("two");

  await writeFile(join(cwd, ".env"), "WORD=three");
  await expect.poll(reloads).toBe(2);
  expect(await answer()).toBe("three");

  await writeFile(join(cwd, "taskfleet.config.ts"), configOf('() => "four"').replace("mine", "renamed"));
  await expect.poll(reloads).toBe(3);
  expect((await (await fetch(`${fleet.gatewayUrl}/api/agents`)).json()).items).toMatchObject([{ name: "renamed" }]);

  expect(await fleet.kill("SIGTERM")).toEqual({ code: 0, signal: null });
  expect(await serversUp(cwd)).toEqual([false, false]);
});
