import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { postgresProgram } from "../../apps/launcher/services/programs.ts";
import { createClient } from "../../sdk/client/index.ts";
import { ended, notesOf, pendingApprovals } from "../support/notes.ts";
import { runCommand, startProcess } from "../support/processes.ts";
import { createServices, scratchFolder } from "../support/services.ts";
import { run, shopConfig as config } from "./site.ts";

test("a pg_dump restored beside an empty Redis finishes the tasks that were open, and repeats no write", async () => {
  const [original, restored] = await Promise.all([createServices(), createServices()]);
  onTestFinished(async () => {
    await Promise.all([original.stop(), restored.stop()]);
  });
  await runCommand(["migrate"], { services: original, config });
  const first = await startProcess(["start"], { services: original, config, env: { SHOP_HANGS_ON: "running" } });
  const before = createClient({ url: first.gatewayUrl! });

  await before.pauseAgent("packer");
  const approving = await before.submit({ text: "approving", wait: true });
  const delegating = await before.submit({ text: "delegating", wait: true });
  await before.approve((await pendingApprovals(before, delegating.id))[0]!.id);
  await expect.poll(async () => (await before.get(delegating.id)).waiting?.reason).toBe("children");
  const running = await before.submit("running");
  await expect.poll(() => notesOf({ settings: original }, running.id)).toEqual(["ordered running"]);
  const inLine = await before.submit({ text: "in line", contextId: running.contextId });
  await before.pauseAgent("shop");
  const queued = await before.submit("queued");

  const bin = dirname(await postgresProgram(undefined));
  const dump = join(await scratchFolder(), "fleet.dump");
  await run(join(bin, "pg_dump"), "--format=custom", `--file=${dump}`, original.databaseUrl);
  await first.kill("SIGKILL");
  await run(join(bin, "pg_restore"), "--exit-on-error", "--no-owner", `--dbname=${restored.databaseUrl}`, dump);

  const second = await startProcess(["start"], { services: restored, config });
  const after = createClient({ url: second.gatewayUrl! });
  expect(await after.agents()).toMatchObject([{ paused: true }, { paused: true }]);
  await Promise.all([after.resumeAgent("shop"), after.resumeAgent("packer")]);
  for (const { id } of [approving, running, inLine, queued]) {
    await after.wait(id);
    await after.approve((await pendingApprovals(after, id))[0]!.id);
  }
  for (const { id, input } of [approving, delegating, running, inLine, queued]) {
    expect(await ended(after, id)).toMatchObject({ state: "completed", text: `packed ${input.text}` });
    expect(await notesOf({ settings: restored }, id)).toEqual([`ordered ${input.text}`, `paid ${input.text}`]);
  }
});
