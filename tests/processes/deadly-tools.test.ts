import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it, vi } from "vitest";
import { freePort } from "../../apps/launcher/services/ports.ts";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { ended, notesOf, pendingApprovals } from "../support/notes.ts";
import { runCommand, spawnProcess, startProcess, type CommandOptions } from "../support/processes.ts";
import { createServices, queryOnce, scratchFolder, type Services } from "../support/services.ts";

let services: Services;
let options: CommandOptions;
let others: Awaited<ReturnType<typeof spawnProcess>>[];
let client: Client;

beforeAll(async () => {
  services = await createServices();
  const env = { TASKFLEET_LEASE_MS: "3000", TASKFLEET_TOOLS_PORT: String(await freePort()) };
  options = { services, env, config: join(import.meta.dirname, "deadly-tools.config.ts") };
  await runCommand(["migrate"], options);
  others = await Promise.all([spawnProcess(["gateway"], options), spawnProcess(["worker"], options)]);
  client = createClient({ url: others[0]!.gatewayUrl! });
  // Spares the tests the longer backoffs.
  await queryOnce(
    services.databaseUrl,
    `create function short_backoff() returns trigger language plpgsql as
       $$ begin new.outages := least(new.outages, 1); return new; end $$;
     create trigger short_backoff before update on taskfleet.tasks for each row execute function short_backoff()`,
  );
});
afterAll(async () => {
  await Promise.all(others.map((role) => role.kill("SIGKILL")));
  await services.stop();
});

/** Starts the tool service again whenever it dies, until `work` is done. Gives the number of deaths. */
async function supervise(work: Promise<unknown>): Promise<number> {
  for (let deaths = 0; ; deaths++) {
    // It may be killed before it has said that it is ready.
    const tools = await startProcess(["tools"], options).catch(() => undefined);
    if (tools && !(await Promise.race([tools.exited, work.then(() => undefined)]))) return deaths;
  }
}

it("outlives a tool that does not await its statement", async () => {
  const task = client.submit({ text: "forget", wait: true });
  expect(await supervise(task)).toBe(0);
  expect((await task).error?.message).toContain("Await each db.query");
});

it("fails a task whose call kills the tool service, and not the one whose call died with it", async () => {
  const file = join(await scratchFolder(), randomUUID());
  const first = await startProcess(["tools"], options);
  const innocent = await client.submit({ text: "hold", metadata: { file } });
  await expect.poll(() => first.output()).toContain(`holding ${innocent.id}`);
  const guilty = await client.submit("exit");
  await first.exited;

  // The innocent call dies with the service until the guilty one is a suspect, which would wait for it to end.
  const suspect = "select from taskfleet.unfinished_calls where task_id = $1 and runs >= 2";
  const released = vi
    .waitUntil(async () => (await queryOnce(services.databaseUrl, suspect, [guilty.id])).length > 0, {
      timeout: 90_000,
    })
    .then(() => writeFile(file, ""));
  expect(await supervise(Promise.all([released, ended(client, guilty.id), ended(client, innocent.id)]))).toBe(3);
  expect((await client.get(guilty.id)).error?.code).toBe("tool_crashed");
  expect((await client.get(innocent.id)).state).toBe("completed");
  expect(await notesOf({ settings: services }, innocent.id)).toEqual(["held"]);
});

it("does not count the time that the service is down, and leaves a deadly external call to a person", async () => {
  const { id } = await client.submit("kill");
  const outages = "select from taskfleet.events where root_id = $1 and data->'error' is not null";
  await expect.poll(async () => (await queryOnce(services.databaseUrl, outages, [id])).length).toBeGreaterThan(3);
  expect(await supervise(ended(client, id))).toBe(3);
  expect((await client.get(id)).error?.code).toBe("tool_crashed");
  await expect.poll(() => pendingApprovals(client, id)).toMatchObject([{ kind: "outcome", tool: "kill" }]);
});
