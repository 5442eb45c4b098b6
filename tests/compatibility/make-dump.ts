// Prints a dump of today's format: npx tsx tests/compatibility/make-dump.ts > tests/compatibility/dumps/VERSION.sql
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startEveryRole } from "../../apps/launcher/launch.ts";
import { startThrowAwayServices } from "../../apps/launcher/services/local-services.ts";
import { postgresProgram } from "../../apps/launcher/services/programs.ts";
import { createClient } from "../../sdk/client/index.ts";
import { migrate } from "../../shared/db/migrate.ts";
import { readSettings } from "../../shared/settings/read-settings.ts";
import { storedConfig } from "./stored.config.ts";

const services = await startThrowAwayServices();
const config = flattenConfig(storedConfig);
await migrate(services.databaseUrl, config);
const given = readSettings({ PORT: "0", TASKFLEET_TOOLS_PORT: "0", TASKFLEET_LOG_LEVEL: "error" });
const roles = await startEveryRole({ given, config, models: [] }, services);
const client = createClient({ url: roles.gatewayUrl! });

const finished = await client.submit({ agent: "graph", text: "finished", contextId: "finished", wait: true });
await client.answer(finished.id, { text: "one", wait: true });
await client.submit({ agent: "function", text: "paused", contextId: "paused", wait: true });
await client.submit({ agent: "instructed", text: "approval", contextId: "approval", wait: true });
await roles.stop();

const flags = ["--inserts", "--no-owner", "--exclude-table-data=taskfleet.workers"];
const dump = execFileSync(join(dirname(await postgresProgram(undefined)), "pg_dump"), [...flags, services.databaseUrl]);
await services.stop();
// Without psql's own commands and the newest servers' settings, any client can load it into any version.
console.log(String(dump).replaceAll(/^(--.*|\\.*|SET transaction_timeout.*|)\n/gm, ""));
