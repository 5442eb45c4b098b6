import type { Command } from "commander";
import { dollars } from "../../sdk/client/dollars.ts";
import type { Client, UsageFigures } from "../../sdk/client/index.ts";
import { UsageKey } from "../../sdk/client/metrics.ts";
import { note, printJson, printTable, type Output } from "./client/print.ts";
import { BASIC_EXIT_CODES_HELP, withClient } from "./client/run.ts";
import { ageOrMoment } from "./client/task-filters.ts";

interface UsageOptions extends Output, Partial<Record<"since" | "until" | "tenant" | "agent" | "model", string>> {
  by?: string[];
}

export function addUsageCommand(program: Command): void {
  program
    .command("usage")
    .description("show tasks, tokens and cost by day, tenant, agent or model")
    .option("--by <keys...>", "any of day, tenant, agent and model; default: day")
    .option("--since <time>", "2030-01-31 in the fleet's time zone, or 2h or 3d ago; default: 30 days", ageOrMoment)
    .option("--until <time>", "before then, or by the end of that day", ageOrMoment)
    .option("--tenant <name>", "only this tenant's")
    .option("--agent <name>", "only this agent's")
    .option("--model <name>", "only this model's")
    .option("--json", "print {items, total, since, until, timeZone}")
    .addHelpText("after", BASIC_EXIT_CODES_HELP)
    .action(withClient(usageCommand));
}

async function usageCommand(client: Client, { json, by, ...filters }: UsageOptions): Promise<void> {
  const report = await client.usage({ ...filters, by: by?.join() });
  if (json) return printJson(report);
  const { items, total, since, until, timeZone } = report;
  const shown = (time: string): string => new Date(time).toLocaleString("sv-SE", { timeZone });
  const range = `from ${shown(since)} to ${until ? shown(until) : "now"} in ${timeZone}`;
  const [first] = items;
  if (!first) return note(`No usage ${range}.`);

  const asked = (by ?? []).join().toLowerCase();
  const keys = UsageKey.options.filter((key) => key in first).sort((a, b) => asked.indexOf(a) - asked.indexOf(b));
  const rows = [
    [...keys.map((key) => key.toUpperCase()), "TASKS", "CALLS", "INPUT", "OUTPUT", "CACHED", "COST"],
    ...items.map((item) => [...keys.map((key) => item[key] ?? "(none)"), ...cellsOf(item)]),
    ...(keys.length > 0 ? [[...keys.map((_key, place) => (place === 0 ? "Total" : "")), ...cellsOf(total)]] : []),
  ];
  printTable(rightAligned(rows, keys.length));
  note(`Usage ${range}.`);
  if (total.unpricedCalls > 0) note(`+ leaves out the model calls whose cost is unknown: ${total.unpricedCalls}.`);
}

function cellsOf(figures: UsageFigures): string[] {
  const { tasks, modelCalls, inputTokens, outputTokens, cachedTokens, costUsd, knownCostUsd } = figures;
  const counts = [tasks, modelCalls, inputTokens, outputTokens, cachedTokens];
  const cost = costUsd === null && knownCostUsd > 0 ? `${dollars(knownCostUsd)}+` : dollars(costUsd);
  return [...counts.map((count) => count.toLocaleString("en-US")), cost];
}

function rightAligned(rows: string[][], firstColumn: number): string[][] {
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0))) ?? [];
  return rows.map((row) =>
    row.map((cell, column) => (column < firstColumn ? cell : cell.padStart(widths[column] ?? 0))),
  );
}
