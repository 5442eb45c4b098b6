import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { ended } from "../support/notes.ts";
import { runCommand, spawnProcess, startProcess, type CommandOptions } from "../support/processes.ts";
import { createServices, queryOnce, scratchFolder, type Services } from "../support/services.ts";

type Role = Awaited<ReturnType<typeof spawnProcess>>;

let services: Services;
let options: CommandOptions;
let gateway: Role;
let tools: Role;
let client: Client;
let folder: string;

beforeAll(async () => {
  [services, folder] = await Promise.all([createServices(), scratchFolder()]);
  options = {
    services,
    env: { TASKFLEET_LEASE_MS: "2000" },
    config: join(import.meta.dirname, "tool-limits.config.ts"),
  };
  await runCommand(["migrate"], options);
  [gateway, tools] = await Promise.all([spawnProcess(["gateway"], options), spawnProcess(["tools"], options)]);
  client = createClient({ url: gateway.gatewayUrl! });
});
afterAll(async () => {
  await Promise.all([gateway, tools].map((role) => role.kill("SIGKILL")));
  await services.stop();
});

const startWorker = () =>
  startProcess(["worker"], { ...options, env: { ...options.env, TASKFLEET_TOOLS_URL: tools.toolsUrl } });
const places = () => queryOnce(services.databaseUrl, "select taken_at, held_until from taskfleet.tool_places");

/** A task that would end at once, now that it stands in line. */
async function waitingTask(text: string) {
  const { id } = await client.submit({ text, metadata: { file: folder } });
  await expect.poll(async () => (await client.get(id)).waiting?.reason).toBe("limit");
  return id;
}

it("frees the place of a tool service that is frozen or killed, and counts it again if that one wakes", async () => {
  const [other] = await Promise.all([startProcess(["tools"], options), startWorker()]);
  const body = JSON.stringify({ name: "hold", arguments: { label: "direct", file: join(folder, "never") } });
  fetch(new URL("/tools/call", other.toolsUrl), { method: "POST", body }).catch(() => {});
  await expect.poll(other.output).toContain("began direct");

  const first = await waitingTask("after the freeze");
  other.signal("SIGSTOP");
  expect(await ended(client, first)).toMatchObject({ state: "completed", attempts: 1 });
  expect(await places()).toEqual([]);
  other.signal("SIGCONT");
  await expect.poll(places).toHaveLength(1);

  const second = await waitingTask("after the kill");
  await other.kill("SIGKILL");
  expect(await ended(client, second)).toMatchObject({ state: "completed", attempts: 1 });
});

it("keeps the place of a call whose worker is killed, for as long as its code runs", async () => {
  const worker = await startWorker();
  const file = join(folder, randomUUID());
  const holder = await client.submit({ text: "holder", metadata: { file } });
  await expect.poll(tools.output).toContain("began holder");
  const next = await waitingTask("next");
  await worker.kill("SIGKILL");
  await startWorker();

  const heldMs = async () => (await places()).map(({ taken_at, held_until }) => held_until - taken_at)[0];
  // Longer than a place lasts if nobody renews it.
  await expect.poll(heldMs).toBeGreaterThan(7_500);
  expect(tools.output()).not.toContain("began next");
  await writeFile(file, "");
  for (const id of [holder.id, next]) expect((await ended(client, id)).state).toBe("completed");
  expect(tools.output().match(/began holder/g)).toHaveLength(1);
});
