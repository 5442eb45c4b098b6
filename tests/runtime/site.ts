import { expect, onTestFinished } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { startRoles } from "../../apps/launcher/roles.ts";
import { createClient, type Client } from "../../sdk/client/index.ts";
import type { Agent } from "../../sdk/index.ts";
import { createLog } from "../../shared/log.ts";
import { notesConfig } from "../support/notes.ts";
import { createServices, testSettings } from "../support/services.ts";

/** One database, on which each `deploy` stops every role and starts them again with other code. */
export async function site() {
  const services = await createServices();
  const settings = testSettings(services);
  const running: Awaited<ReturnType<typeof startRoles>>[] = [];
  const stop = () => Promise.all(running.splice(0).map((roles) => roles.stop()));
  onTestFinished(async () => {
    await stop();
    await services.stop();
  });

  /** Starts a build beside whatever is running. Each is another build, unless it is given the same `buildId`. */
  async function add(agents: Agent | Agent[], buildId?: string) {
    const config = flattenConfig({ agents: [agents].flat(), include: [notesConfig] });
    await prepareDatabase(settings.databaseUrl, config, { prune: true });
    const roles = await startRoles({
      settings: { ...settings, buildId },
      config,
      log: createLog("silent"),
      roles: { gateway: true, tools: true, worker: {} },
    });
    running.push(roles);
    return createClient({ url: roles.gatewayUrl! });
  }
  const deploy: typeof add = async (...given) => (await stop(), add(...given));
  return { settings, add, deploy, stop };
}

/** The task once no live code fits it. */
export async function held(client: Client, taskId: string) {
  await expect.poll(async () => (await client.get(taskId)).waiting?.reason).toBe("incompatible");
  return client.get(taskId);
}
