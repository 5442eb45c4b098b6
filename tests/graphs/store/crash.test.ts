import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { createClient } from "../../../sdk/client/index.ts";
import { ended } from "../../support/notes.ts";
import { runCommand, startProcess } from "../../support/processes.ts";
import { createServices } from "../../support/services.ts";

it("leaves one memory and counts once when its worker is killed, and lets an operator list and erase them", async () => {
  const services = await createServices();
  onTestFinished(() => services.stop());
  const env = { TASKFLEET_LEASE_MS: "1500" };
  const options = { services, env, config: fileURLToPath(new URL("crash.config.ts", import.meta.url)) };
  await runCommand(["migrate"], options);
  const [{ gatewayUrl }, dying] = await Promise.all([
    startProcess(["gateway"], options),
    startProcess(["worker"], { ...options, env: { ...env, DIES: "1" } }),
  ]);
  const client = createClient({ url: gatewayUrl! });
  const { id } = await client.submit({ text: "I like tea" });
  await dying.exited;
  expect((await client.storeItems()).items).toHaveLength(2);
  await startProcess(["worker"], options);

  const { text } = await ended(client, id);
  expect((await client.storeItems()).items).toMatchObject([{ value: { n: 1 } }, { key: text, value: { text: "tea" } }]);

  const command = async (...args: string[]) =>
    (await runCommand(["store", ...args], { env: { TASKFLEET_URL: gatewayUrl } })).stdout;
  expect(await command("list", "memories")).toMatch(new RegExp(`^NAMESPACE.*\nmemories +${text} .*"tea".*\n$`));
  expect(await command("delete", "memories")).toBe("Deleted 1 item.\n");
  expect((await client.storeItems()).items).toMatchObject([{ key: "count" }]);
});
