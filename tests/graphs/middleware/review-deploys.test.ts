import { fileURLToPath } from "node:url";
import { humanInTheLoopMiddleware } from "langchain";
import { afterAll, beforeEach, describe, expect, it, onTestFinished } from "vitest";
import { createClient } from "../../../sdk/client/index.ts";
import { held, site } from "../../runtime/site.ts";
import { ended, notesOf, pendingApprovals } from "../../support/notes.ts";
import { runCommand, startProcess } from "../../support/processes.ts";
import { createServices } from "../../support/services.ts";
import { freePort } from "../../../apps/launcher/services/ports.ts";
import { call, calling, startRig } from "./rig.ts";

const { model, mailed, agentWith } = await startRig();
afterAll(() => model.stop());
beforeEach(() => void mailed.splice(0));

const mailTo = (to: string) => call("mail", { to });
const reviewing = (interruptMode: "batched" | "per_call", isReviewed: (to: unknown) => boolean) =>
  agentWith("a", [
    humanInTheLoopMiddleware({
      interruptMode,
      interruptOn: {
        mail: { allowedDecisions: ["approve", "reject"], when: ({ toolCall }) => isReviewed(toolCall.args.to) },
      },
    }),
  ]);

describe.each(["batched", "per_call"] as const)("with a review that is %s", (mode) => {
  it("holds a task whose refused call new code would make unasked, and finishes it after a rollback", async () => {
    const { deploy } = await site();
    const old = reviewing(mode, () => true);
    const task = await (await deploy(old)).submit({ text: calling(mailTo("a")), wait: true });
    let client = await deploy(reviewing(mode, () => false));
    await client.reject((await pendingApprovals(client, task.id))[0]!.id);
    expect((await held(client, task.id)).error?.message).toContain("had sought approval for mail");
    client = await deploy(old);
    expect((await ended(client, task.id)).text).toContain("A person refused");
    expect(mailed).toEqual([]);
  });
});

it("asks for the call that new code reviews besides, and keeps each decision with its own", async () => {
  const { deploy } = await site();
  const text = calling([mailTo("a"), mailTo("b")]);
  const task = await (await deploy(reviewing("batched", (to) => to === "b"))).submit({ text, wait: true });
  const client = await deploy(reviewing("batched", () => true));
  await client.approve((await pendingApprovals(client, task.id))[0]!.id);
  await expect.poll(() => pendingApprovals(client, task.id)).toMatchObject([{ arguments: { to: "a" } }]);
  await client.reject((await pendingApprovals(client, task.id))[0]!.id);
  await ended(client, task.id);
  expect(mailed).toEqual(["b"]);
});

it("gives no call the approval of another when the same code changes its mind", async () => {
  let reviewed = "a";
  const client = await (await site()).deploy(reviewing("batched", (to) => to === reviewed));
  const task = await client.submit({ text: calling([mailTo("a"), mailTo("b")]), wait: true });
  reviewed = "b";
  await client.approve((await pendingApprovals(client, task.id))[0]!.id);
  expect([(await ended(client, task.id)).error?.code, mailed]).toEqual(["replay_diverged", []]);
});

it("asks once and writes once, although the worker is killed after the approved write", async () => {
  const services = await createServices();
  onTestFinished(() => services.stop());
  const config = fileURLToPath(new URL("review-crash.config.ts", import.meta.url));
  const env = { TASKFLEET_LEASE_MS: "1500", PORT: String(await freePort()), MODEL_URL: model.url };
  await runCommand(["migrate"], { services, config, env });
  const first = await startProcess(["start"], { services, config, env: { ...env, HANGS: "1" } });
  const client = createClient({ url: first.gatewayUrl! });
  const task = await client.submit({ text: calling(call("guarded_note", { text: "a" })), wait: true });
  await client.approve((await pendingApprovals(client, task.id))[0]!.id, { arguments: { text: "b" } });
  await expect.poll(() => first.output()).toContain("written");
  await first.kill("SIGKILL");

  await startProcess(["start"], { services, config, env });
  expect((await ended(client, task.id)).state).toBe("completed");
  expect(await notesOf({ settings: services }, task.id)).toEqual(["b"]);
  expect((await client.approvals({ taskId: task.id })).items).toHaveLength(1);
});
