import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { createClient } from "../../../sdk/client/index.ts";
import { runCommand, startProcess } from "../../support/processes.ts";
import { createServices } from "../../support/services.ts";

it("asks at a breakpoint although its worker was killed between the checkpoint and the question", async () => {
  const services = await createServices();
  onTestFinished(() => services.stop());
  const env = { TASKFLEET_LEASE_MS: "1500" };
  const options = { services, env, config: fileURLToPath(new URL("breakpoint.config.ts", import.meta.url)) };
  await runCommand(["migrate"], options);
  const [gateway, doomed] = await Promise.all([
    startProcess(["gateway"], options),
    startProcess(["worker"], { ...options, env: { ...env, DIES: "1" } }),
  ]);
  const client = createClient({ url: gateway.gatewayUrl! });
  const { id, contextId } = await client.submit({ text: "go" });
  expect((await doomed.exited).signal).toBe("SIGKILL");
  expect((await client.history(contextId)).items[0]?.next).toEqual(["act"]);

  await startProcess(["worker"], options);
  await expect.poll(async () => (await client.get(id)).state).not.toBe("working");
  expect((await client.get(id)).text).toBe("The graph has stopped after plan. Go on?");
  expect((await client.answer(id, { text: "yes", wait: true })).text).toBe("acted");
});
