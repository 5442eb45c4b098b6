import type { NewSchedule } from "../../sdk/client/schedules.ts";
import { asStored, toJson } from "../db/index.ts";
import { messageOf, Refusal } from "../errors.ts";
import { isTimezone } from "../settings/index.ts";
import { readCronLine } from "./cron.ts";
import type { ScheduleRow } from "./tables.ts";

// What a schedule must be, whether the config or the API gives it. The caller checks it against its agent.

export type ScheduleDefinition = Pick<
  ScheduleRow,
  "name" | "cron" | "timezone" | "agent" | "input" | "metadata" | "overlap"
>;

/** A config is checked before the fleet's time zone is known. */
export type CheckedSchedule = Omit<ScheduleDefinition, "timezone"> & { timezone: string | undefined };

/** IANA has these, but with no summer time, so a schedule in one would be an hour off for half the year. */
const STANDARD_TIME = /^[EM]ST$/i;
/** A round of ticks reads hundreds of schedules. */
const MAX_BYTES = 16 * 1024;

/** Each refusal's message begins with the field that is wrong. */
export function checkSchedule(given: NewSchedule): CheckedSchedule {
  const { name, agent, text = "", data, metadata = {}, overlap = "skip" } = given;
  const timezone = given.timezone?.trim();
  if (timezone !== undefined && (!isTimezone(timezone) || STANDARD_TIME.test(timezone))) {
    throw invalid(`timezone: ${JSON.stringify(timezone.slice(0, 100))} is not a time zone, such as "Europe/Berlin"`);
  }
  const cron = readCronLine(given.cron);
  if (text.trim() === "" && data == null) throw invalid("text: A schedule needs text or data for its tasks");
  if ("schedule" in metadata) throw invalid("metadata.schedule: The fleet sets this to the schedule's name");
  if ("timezone" in metadata) throw invalid("metadata.timezone: Give the schedule itself a timezone instead");
  const bytes = Buffer.byteLength(text) + bytesOf("data", data ?? null) + bytesOf("metadata", metadata);
  if (bytes > MAX_BYTES) {
    throw new Refusal("too_large", `text, data and metadata: They may have ${MAX_BYTES / 1024} KiB together`);
  }
  return { name, cron, timezone, agent, input: { text, data: asStored(data) }, metadata, overlap };
}

function bytesOf(field: string, value: unknown): number {
  try {
    return Buffer.byteLength(toJson(value));
  } catch (error) {
    throw invalid(`${field}: It must be JSON (${messageOf(error)})`);
  }
}

function invalid(message: string): Refusal {
  return new Refusal("invalid_request", message);
}
