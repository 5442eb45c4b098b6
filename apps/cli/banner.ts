import type { Plan } from "../launcher/plan.ts";
import type { Ready } from "../launcher/role-process.ts";
import { shellWord } from "./shell-word.ts";

/** The end of `start`'s output: the addresses, the model in use and a request to try. */
export function banner({ given, config, models }: Plan, { gatewayUrl, toolsUrl }: Ready): string {
  const [first, ...others] = config.agents;
  const onlyOffline = models.length === 1 && models[0] === "offline";
  const rows = {
    Gateway: gatewayUrl,
    Console: gatewayUrl && `${gatewayUrl}/`,
    "API docs": `${gatewayUrl}/docs`,
    Queues: `${gatewayUrl}/queues`,
    "MCP tools": toolsUrl,
    Data: given.databaseUrl && given.redisUrl ? undefined : given.dataDir,
    Agents: first && [`${first.name} (default)`, ...others.map(({ name }) => name)].join(", "),
    Model: onlyOffline ? "offline (simple rules; set TASKFLEET_MODEL to use a language model)" : models.join(", "),
  };
  const table = Object.entries(rows).flatMap(([name, value]) => (value ? [`  ${name.padEnd(11)}${value}`] : []));

  const body = JSON.stringify({ text: first?.examples?.[0] ?? "Hello", wait: true });
  const hasKeys = given.auth === "keys";
  const curl = hasKeys ? 'curl -s -H "authorization: Bearer $TASKFLEET_API_KEY"' : "curl -s";
  const makeKey = hasKeys
    ? ["  export TASKFLEET_API_KEY=$(npx taskfleet keys create --scopes tasks,approve,admin)"]
    : [];
  const request = first
    ? `${curl} ${shellWord(`${gatewayUrl}/api/tasks`)} -H 'content-type: application/json' -d ${shellWord(body)}`
    : `${curl} ${shellWord(new URL("/tools/list", toolsUrl).href)}`;
  return ["", "Taskfleet is ready.", "", ...table, "", "Try it:", "", ...makeKey, `  ${request}`, ""].join("\n");
}
