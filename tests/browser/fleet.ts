import { execFile } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { commandFile, neutralEnvironment, spawnRole, type RoleProcess } from "../../apps/launcher/role-process.ts";
import { startThrowAwayServices } from "../../apps/launcher/services/local-services.ts";
import { createClient } from "../../sdk/client/index.ts";
import { startReceiver } from "../support/receiver.ts";

export type Fleet = Awaited<ReturnType<typeof startFleet>>;

/** The built command's roles as real processes. One gateway has no keys, and another on the same data has them. */
export async function startFleet() {
  const services = await startThrowAwayServices();
  const cwd = await mkdtemp(join(tmpdir(), "taskfleet-browser-"));
  const receiver = await startReceiver();
  const pool = new pg.Pool({ connectionString: services.databaseUrl });
  const processes: RoleProcess[] = [];
  const env = {
    DATABASE_URL: services.databaseUrl,
    REDIS_URL: services.redisUrl,
    PORT: "0",
    TASKFLEET_CONFIG: join(import.meta.dirname, "fleet.config.ts"),
    TASKFLEET_TOOLS_PORT: "0",
    TASKFLEET_TOOLS_TOKEN: "test-tools-token",
    TASKFLEET_ALLOW_HOSTS: "127.0.0.1",
  };

  const run = (...args: string[]) => runWith({}, ...args);

  async function runWith(settings: Record<string, string>, ...args: string[]) {
    const options = { cwd, env: { ...neutralEnvironment(), ...env, ...settings } };
    return (await promisify(execFile)(process.execPath, [commandFile, ...args], options)).stdout;
  }

  async function start(args: string[], settings = {}) {
    const role = await spawnRole(args, { cwd, env: { ...env, ...settings } });
    processes.push(role);
    return role;
  }

  async function stop() {
    await Promise.all([...processes.map((role) => role.kill("SIGKILL")), pool.end()]);
    receiver.stop();
    await services.stop();
    await rm(cwd, { recursive: true });
  }

  try {
    await run("migrate", "--sample-data");
    const [tools, open, keyed] = await Promise.all([
      start(["tools"]),
      start(["gateway"]),
      start(["gateway"], { TASKFLEET_AUTH: "keys" }),
    ]);
    const client = createClient({ url: open.gatewayUrl! });
    const served = (await client.agents()).map(({ name }) => name).filter((name) => name !== "night-shift");
    await start(["worker", "--agents", served.join()], { TASKFLEET_TOOLS_URL: tools.toolsUrl });
    const query = async (text: string, ...values: unknown[]) => (await pool.query(text, values)).rows;

    return {
      url: open.gatewayUrl!,
      keyedUrl: keyed.gatewayUrl!,
      client,
      receiver,
      query,
      run,
      runWith,
      start,
      stop,
      openGate: (name: string) => query("insert into gates values ($1)", name),
      refunds: (reason: string) => query("select cents from refunds where reason = $1", reason),
      createKey: async (tenant: string, scopes: string): Promise<{ id: string; key: string }> =>
        JSON.parse(await run("keys", "create", "--tenant", tenant, "--scopes", scopes, "--json")),
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
