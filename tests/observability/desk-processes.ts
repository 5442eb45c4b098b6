import { fileURLToPath } from "node:url";
import { createClient } from "../../sdk/client/index.ts";
import type { Environment } from "../../shared/settings/index.ts";
import { runCommand, spawnProcess } from "../support/processes.ts";
import { createServices } from "../support/services.ts";

export const deskConfig = fileURLToPath(new URL("desk.config.ts", import.meta.url));

/** A gateway, a tool service and a worker, each a process of its own. */
export async function startDeskProcesses(env: Environment = {}) {
  const services = await createServices();
  const options = { services, config: deskConfig, env: { TASKFLEET_ALLOW_HOSTS: "127.0.0.1", ...env } };
  const migrated = await runCommand(["migrate", "--json"], options);
  const [gateway, tools] = await Promise.all([
    spawnProcess(["gateway", "--json"], options),
    spawnProcess(["tools"], options),
  ]);
  const worker = await spawnProcess(["worker"], {
    ...options,
    env: { ...options.env, TASKFLEET_TOOLS_URL: tools.toolsUrl },
  });
  const url = gateway.gatewayUrl!;
  return {
    url,
    migrated,
    roles: { gateway, tools, worker },
    client: createClient({ url }),
    scrape: () =>
      Promise.all(
        [url, tools.toolsUrl, worker.workerUrl].map(async (base) => (await fetch(new URL("/metrics", base))).text()),
      ),
    async stop() {
      await Promise.all([gateway, tools, worker].map((role) => role.kill("SIGKILL")));
      await services.stop();
    },
  };
}
