import { expect, it, onTestFinished } from "vitest";
import { createClient } from "../../sdk/client/index.ts";
import { projectFolder, runCommand, startProcess } from "../support/processes.ts";
import { createServices } from "../support/services.ts";

const CONFIG = `
  import { setTimeout as sleep } from "node:timers/promises";
  import { defineAgent, defineConfig } from "taskfleet";

  const fail = (message) => Promise.reject(new Error(message));
  let begun = false;
  const mistakes = {
    floating: async () => (void fail("A floating rejection"), "done"),
    timer: async () => (setTimeout(() => { throw new Error("A stray exception"); }), sleep(60_000, "done")),
    stuck: () => new Promise((resolve) => fail("A rejection that leaves it waiting").then(resolve)),
    async late() {
      const [first, second] = [sleep(50), fail("Handled late")];
      return first.then(() => second).catch((error) => error.message);
    },
    after: async () => (setTimeout(() => { throw new Error("After the end"); }, 50), "done"),
  };
  setInterval(() => begun && fail("Of no run"), 200).unref();
  export default defineConfig({
    agents: [defineAgent({ name: "careless", description: "Errs", attempts: 1, run: (ctx) => ((begun = true), mistakes[ctx.text]()) })],
  });`;

it("ends a run for its own stray error, with the cause, and never the worker", async () => {
  const services = await createServices();
  onTestFinished(() => services.stop());
  const options = { services, cwd: await projectFolder({ "taskfleet.config.ts": CONFIG }) };
  await runCommand(["migrate"], options);
  const fleet = await startProcess(["start"], options);
  const client = createClient({ url: fleet.gatewayUrl! });

  const texts = ["floating", "timer", "stuck", "late", "after"];
  const tasks = await Promise.all(texts.map((text) => client.submit({ text, wait: true })));
  expect(tasks.map(({ state, text, error }) => `${state}: ${error?.message ?? text}`)).toEqual([
    "failed: A promise that the code did not await was rejected: A floating rejection",
    "failed: A stray exception",
    "failed: A promise that the code did not await was rejected: A rejection that leaves it waiting",
    "completed: Handled late",
    "completed: done",
  ]);
  expect(fleet.output()).toContain("After the end");
  expect(fleet.output()).toContain("Of no run");
});
