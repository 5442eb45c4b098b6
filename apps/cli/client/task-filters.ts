import { InvalidArgumentError, Option, type Command } from "commander";
import { z } from "zod";
import type { TaskFilters } from "../../../sdk/client/index.ts";
import { instantOf, Moment } from "../../../sdk/client/requests.ts";
import { TaskState } from "../../../sdk/client/schemas.ts";
import { readJson } from "./json-options.ts";

// The flags by which `tasks list`, `tasks retry` and `tasks cancel` choose their tasks.

export interface FilterOptions extends Omit<TaskFilters, "contextId" | "parentId" | "q"> {
  context?: string;
  parent?: string;
  search?: string;
}

const Labels = z.record(z.string(), z.union([z.string(), z.number(), z.boolean()]));
const UNIT_MS: Record<string, number | undefined> = { m: 60_000, h: 3_600_000, d: 86_400_000 };

export function filtering(command: Command): Command {
  return command
    .addOption(new Option("--state <state>", "only those in this state").choices([...TaskState.options, "open"]))
    .option("--agent <name>", "only this agent's")
    .option("--context <id>", "only this conversation's")
    .option("--parent <id>", "only this task's children, or with `none` only those that were not delegated")
    .option("--metadata <json>", `only those with these values, such as '{"customerId": 1}'`, (text) =>
      readJson(text, Labels, "a JSON object of strings, numbers and booleans"),
    )
    .option(
      "--since <time>",
      "created then or later: 2030-01-31, '2030-01-31 08:00', or 90m, 2h or 3d ago",
      time("start"),
    )
    .option("--until <time>", "created before then, or by the end of that day", time("end"))
    .option("--error-code <code>", "only those whose error has this code")
    .option("--search <text>", "only those whose request, answer, data or error holds this text");
}

export function filtersOf({ context, parent, search, ...same }: FilterOptions): TaskFilters {
  return { ...same, contextId: context, parentId: parent, q: search };
}

/** In this machine's time zone, as the commands print times. */
function time(edge: "start" | "end"): (text: string) => string {
  return (text) => instantOf(ageOrMoment(text), Intl.DateTimeFormat().resolvedOptions().timeZone, edge);
}

/** Turns an age into a time, and leaves a day or a time as it was written. */
export function ageOrMoment(text: string): string {
  const [, amount, unit = ""] = /^(\d{1,5}) ?([mhd])$/.exec(text.trim()) ?? [];
  const unitMs = UNIT_MS[unit];
  if (unitMs) return new Date(Date.now() - Number(amount) * unitMs).toISOString();
  if (Moment.safeParse(text).success) return text;
  throw new InvalidArgumentError(
    "It must be a day or a time, such as 2030-01-31 or '2030-01-31 08:00', or an age, such as 2h.",
  );
}
