// Prints a dump of today's format: npx tsx tests/compatibility/make-dump.ts > tests/compatibility/dumps/VERSION.sql
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import pg from "pg";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startEveryRole } from "../../apps/launcher/launch.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { startThrowAwayServices } from "../../apps/launcher/services/local-services.ts";
import { postgresProgram } from "../../apps/launcher/services/programs.ts";
import { createClient } from "../../sdk/client/index.ts";
import { hashOf } from "../../shared/keys/credentials.ts";
import { createKey } from "../../shared/keys/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { repeatedRequest, sendRepeatedMessage, STORED_KEY, storedConfig } from "./stored.config.ts";

const services = await startThrowAwayServices();
const config = flattenConfig(storedConfig);
await prepareDatabase(services.databaseUrl, config);
const db = new pg.Pool({ connectionString: services.databaseUrl });
await createKey(db, { tenant: "acme", scopes: ["tasks", "approve", "admin"] });
await db.query("update taskfleet.keys set hash = $1", [hashOf(STORED_KEY)]);
await db.end();

const given = readSettings({
  TASKFLEET_AUTH: "keys",
  PORT: "0",
  TASKFLEET_TOOLS_PORT: "0",
  TASKFLEET_LOG_LEVEL: "error",
});
const roles = await startEveryRole({ given, config, models: [] }, services);
const client = createClient({ url: roles.gatewayUrl!, apiKey: STORED_KEY });

const finished = await client.wait((await client.submit(...repeatedRequest)).id);
await client.answer(finished.id, { text: "one", wait: true });
await client.submit({ agent: "function", text: "paused", contextId: "paused", wait: true });
await client.submit({ agent: "instructed", text: "approval", contextId: "approval", wait: true });
await client.submit({ agent: "failing", text: "failed", contextId: "failed", metadata: { userId: 7 }, wait: true });
await client.addDocument({ source: "manual", text: "Descale the kettle monthly. 每月清洗水壶。" });
await sendRepeatedMessage(roles.gatewayUrl!);
await roles.stop();

const flags = ["--inserts", "--no-owner", "--exclude-table-data=taskfleet.workers"];
const dump = execFileSync(join(dirname(await postgresProgram(undefined)), "pg_dump"), [...flags, services.databaseUrl]);
await services.stop();
// Without psql's own commands and the newest servers' settings, any client can load it into any version.
console.log(String(dump).replaceAll(/^(--.*|\\.*|SET transaction_timeout.*|)\n/gm, ""));
