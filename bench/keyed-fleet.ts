import { availableParallelism, cpus, loadavg, tmpdir } from "node:os";
import { migrateDatabase } from "../apps/launcher/launch.ts";
import { spawnRole, type RoleProcess } from "../apps/launcher/role-process.ts";
import { startThrowAwayServices } from "../apps/launcher/services/local-services.ts";
import { createClient, type Client } from "../sdk/client/index.ts";
import { createPool, type Pool } from "../shared/db/index.ts";
import { createKey } from "../shared/keys/index.ts";
import { createLog } from "../shared/log.ts";
import type { Environment } from "../shared/settings/index.ts";

export interface KeyedFleet {
  roles: Record<"gateway" | "tools" | "worker", RoleProcess>;
  db: Pool;
  redisUrl: string;
  clientOf(this: void, tenant: string): Promise<Client>;
}

/** Runs `measure` on a gateway, a tool service and a worker, each a process, with keys and throw-away services. */
export async function withKeyedFleet<Result>(
  { settings, concurrency }: { settings: Environment; concurrency: number },
  measure: (fleet: KeyedFleet) => Promise<Result>,
): Promise<Result> {
  const services = await startThrowAwayServices();
  const { databaseUrl, redisUrl } = services;
  const db = createPool(databaseUrl, createLog("warn"), 1);
  const env = {
    DATABASE_URL: databaseUrl,
    REDIS_URL: redisUrl,
    TASKFLEET_AUTH: "keys",
    PORT: "0",
    TASKFLEET_TOOLS_PORT: "0",
    ...settings,
  };
  const started: RoleProcess[] = [];
  async function start(args: string[], more: Environment = {}): Promise<RoleProcess> {
    const role = await spawnRole(args, { cwd: tmpdir(), env: { ...env, ...more } });
    started.push(role);
    return role;
  }
  try {
    await migrateDatabase(env, {});
    const [gateway, tools] = await Promise.all([start(["gateway"]), start(["tools"])]);
    const worker = await start(["worker", "--concurrency", String(concurrency)], {
      TASKFLEET_TOOLS_URL: tools.toolsUrl,
    });
    async function clientOf(tenant: string): Promise<Client> {
      const { key } = await createKey(db, { tenant, scopes: ["tasks", "approve", "admin", "deployment"] });
      return createClient({ url: String(gateway.gatewayUrl), apiKey: key });
    }
    return await measure({ roles: { gateway, tools, worker }, db, redisUrl, clientOf });
  } finally {
    await Promise.all([db.end(), ...started.map((role) => role.kill("SIGKILL"))]);
    await services.stop();
  }
}

export function describeMachine(): string {
  const load = loadavg()[0]?.toFixed(1);
  return `${availableParallelism()} cores of ${cpus()[0]?.model}, load average ${load}, Node ${process.versions.node}`;
}
