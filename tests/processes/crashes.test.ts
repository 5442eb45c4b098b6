import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, it } from "vitest";
import { freePort } from "../../apps/launcher/services/ports.ts";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { ended, eventsOf, notesOf, pendingApprovals } from "../support/notes.ts";
import { runCommand, spawnProcess, startProcess, type CommandOptions } from "../support/processes.ts";
import { createServices, scratchFolder, type Services } from "../support/services.ts";

let services: Services;
let options: CommandOptions;
let gateway: Awaited<ReturnType<typeof spawnProcess>>;
let client: Client;
let folder: string;
let toolsPort: string;

beforeAll(async () => {
  [services, folder, toolsPort] = [await createServices(), await scratchFolder(), String(await freePort())];
  const env = { TASKFLEET_LEASE_MS: "1500", TASKFLEET_TOOLS_PORT: toolsPort };
  options = { services, env, config: fileURLToPath(new URL("crash.config.ts", import.meta.url)) };
  await runCommand(["migrate"], options);
  gateway = await spawnProcess(["gateway"], options);
  client = createClient({ url: gateway.gatewayUrl! });
});
afterAll(async () => {
  await gateway.kill("SIGKILL");
  await services.stop();
});

const start = (role: string, env = {}) => startProcess([role], { ...options, env: { ...options.env, ...env } });
const newFile = () => join(folder, randomUUID());
const notes = (id: string) => notesOf({ settings: services }, id);
const printed = (role: { output(): string }, text: string) => expect.poll(() => role.output()).toContain(text);

it("lets another worker finish while the first is blocked past its lease, and the first then writes nothing", async () => {
  const block = newFile();
  const [blocked] = await Promise.all([start("worker", { BLOCKS: "1" }), start("tools")]);
  const { id } = await client.submit({ text: "fresh", metadata: { block } });
  await printed(blocked, "blocking");
  await printed(await start("worker"), `at takeover ${id}`);
  await writeFile(block, "");
  await printed(blocked, "gave up");
  await writeFile(`${block}.end`, "");

  expect(JSON.stringify(await eventsOf(client, id))).not.toContain("stale");
  expect(await client.get(id)).toMatchObject({ text: "fresh" });
  expect(await notes(id)).toEqual(["fresh"]);
});

it("fails a task that kills every worker, and not the tasks that died with it", async () => {
  const hold = newFile();
  const [first] = await Promise.all([start("worker"), start("tools")]);
  const poison = await client.submit({ text: "poison", metadata: { hold, poison: true } });
  const innocents = await Promise.all(
    [1, 2, 3].map(() => client.submit({ text: "ok", metadata: { hold, holdTool: `${hold}.tool` } })),
  );
  for (const { id } of [poison, ...innocents]) await printed(first, `at run ${id}`);
  await writeFile(hold, "");
  await first.exited;

  // The innocents cannot finish before the second crash, so they too become suspects unless they are lucky.
  const supervise = async (deaths = 1): Promise<void> => {
    if (deaths === 2) await writeFile(`${hold}.tool`, "");
    const worker = await start("worker");
    const all = Promise.all([poison, ...innocents].map(({ id }) => ended(client, id)));
    if (await Promise.race([worker.exited, all.then(() => undefined)])) await supervise(deaths + 1);
  };
  await supervise();
  expect(await client.get(poison.id)).toMatchObject({
    state: "failed",
    attempts: 3,
    error: { code: "worker_crashed" },
  });
  for (const { id } of innocents)
    expect([(await client.get(id)).state, await notes(id)]).toEqual(["completed", ["ok"]]);
});

it("writes once, and asks a person about an outside call, when the tool service is killed in the middle of both", async () => {
  const holdTool = newFile();
  const [tools] = await Promise.all([start("tools"), start("worker")]);
  const [write, mail] = await Promise.all(
    ["note", "mail"].map((text) => client.submit({ text, metadata: { holdTool } })),
  );
  for (const { id } of [write!, mail!]) await printed(tools, `at write ${id}`);
  await tools.kill("SIGKILL");
  await writeFile(holdTool, "");
  await start("tools");

  expect(await ended(client, write!.id)).toMatchObject({ state: "completed", attempts: 1 });
  expect(await notes(write!.id)).toEqual(["note"]);
  await client.wait(mail!.id);
  const [approval] = await pendingApprovals(client, mail!.id);
  await client.resolve(approval!.id, { text: "it was sent" });
  expect((await ended(client, mail!.id)).text).toBe("it was sent");
  expect(await notes(mail!.id)).toEqual(["mail"]);
});

it("takes a frozen tool service's locks away, so that its successor can write", async () => {
  const holdTool = newFile();
  const [frozen, worker] = await Promise.all([start("tools"), start("worker")]);
  const { id } = await client.submit({ text: "once", metadata: { holdTool } });
  await printed(frozen, `at write ${id}`);
  frozen.signal("SIGSTOP");
  await Promise.all([worker.kill("SIGKILL"), writeFile(holdTool, "")]);

  const elsewhere = { TASKFLEET_TOOLS_PORT: String(await freePort()) };
  await Promise.all([start("tools", elsewhere), start("worker", elsewhere)]);
  expect((await ended(client, id)).state).toBe("completed");
  frozen.signal("SIGCONT");
  expect(await frozen.kill("SIGTERM")).toMatchObject({ code: 0 });
  expect(await notes(id)).toEqual(["once"]);
});

it("lets a run finish on SIGTERM, and takes no new task", async () => {
  const hold = newFile();
  const [worker] = await Promise.all([start("worker", { TASKFLEET_DRAIN_MS: "60000" }), start("tools")]);
  const running = await client.submit({ text: "last", metadata: { hold } });
  await printed(worker, `at run ${running.id}`);
  const exit = worker.kill("SIGTERM");
  await expect.poll(async () => (await fetch(`${worker.workerUrl}/ready`)).status).toBe(503);
  const later = await client.submit("later");
  await writeFile(hold, "");

  expect(await exit).toMatchObject({ code: 0 });
  expect((await client.get(running.id)).state).toBe("completed");
  expect(await client.get(later.id)).toMatchObject({ state: "submitted", waiting: { reason: "no-worker" } });
  await start("worker");
  expect((await ended(client, later.id)).text).toBe("later");
});
