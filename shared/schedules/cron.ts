import { Cron } from "croner";
import { messageOf, Refusal } from "../errors.ts";

// Cron lines, and the times that they name. Only croner's `nextRun` is used.

export interface Timing {
  cron: string;
  timezone: string;
}

const MAX_LENGTH = 256;
const FORM =
  'Write minute, hour, day of month, month and day of week, such as "0 8 * * 1-5", or a word such as "@daily"';
const WORDS = ["@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"];
const DAYS = "sunday|monday|tuesday|tues|wednesday|thursday|thurs|thur|friday|saturday";
const MONTHS = "january|february|march|april|june|july|august|september|sept|october|november|december";
const LONG_NAME = new RegExp(`\\b(${DAYS}|${MONTHS})\\b`, "gi");

/** A line as a person typed it, in the form that is stored. It refuses one that names no time to come. */
export function readCronLine(typed: string): string {
  if (typed.length > MAX_LENGTH) throw refusal(`A cron line may have ${MAX_LENGTH} characters`);
  const quoted = JSON.stringify(typed);
  const line = tidy(typed);
  if (line === "") throw refusal(`The cron line is empty. ${FORM}`);
  // croner would take a line with a colon for one date, and a seventh field for the years that it is limited to.
  const hasForm = [5, 6].includes(line.split(" ").length) && /^[\w *,/#-]+$/.test(line);
  if (!hasForm && !WORDS.includes(line)) throw refusal(`${quoted} is not a cron line. ${FORM}`);

  let first: Date | null;
  try {
    first = parse({ cron: line, timezone: "UTC" }).nextRun();
  } catch (error) {
    throw refusal(`${quoted} is not a cron line (${messageOf(error).replace(/^Cron\w*: |\.$/g, "")}). ${FORM}`);
  }
  if (first === null) throw refusal(`${quoted} never fires, since no such day comes`);
  return line;
}

function tidy(typed: string): string {
  const line = typed
    .trim()
    .replace(/\p{Pd}/gu, "-")
    .replace(/\s+/g, " ")
    .replace(/ ?([,/-]) ?/g, "$1")
    .replace(LONG_NAME, (name) => name.slice(0, 3));
  if (line.startsWith("@")) return line.toLowerCase();
  // Quartz writes "any day" as "?". Anywhere else it is left to be refused: there it means that the last field is a
  // year, as at AWS, and such a line would be read with each field in the wrong place.
  const fields = line.split(" ");
  const isDay = (place: number): boolean => place === fields.length - 1 || place === fields.length - 3;
  return fields.map((field, place) => (field === "?" && isDay(place) ? "*" : field)).join(" ");
}

function refusal(message: string): Refusal {
  return new Refusal("invalid_request", `cron: ${message}`);
}

function parse({ cron, timezone }: Timing): Cron {
  // As in Vixie cron, a line that names its hours and minutes runs once for each, on a day when the clocks change too.
  return new Cron(cron, { timezone, sloppyRanges: true, fixedTimeRule: "no-wildcard" });
}

/** The first tick that is later than a time. */
export function tickAfter(timing: Timing, time: string): string {
  return new Date(firstAfter(parse(timing), Date.parse(time))).toISOString();
}

/** For a tick that is due: the latest tick that `now` has reached, which differs only after downtime, and the next. */
export function ticksAround(timing: Timing, due: string, now: string): { at: string; nextAt: string } {
  const cron = parse(timing);
  const nowMs = Date.parse(now);
  let at = Date.parse(due);
  let next = firstAfter(cron, at);
  // Stepping through a long downtime could take millions of steps, so the span in which the latest lies is halved.
  for (let end = nowMs; next <= nowMs;) {
    const middle = (next + end) / 2;
    const found = firstAfter(cron, middle);
    if (found > nowMs) end = middle;
    at = found > nowMs ? next : found;
    next = firstAfter(cron, at);
  }
  return { at: new Date(at).toISOString(), nextAt: new Date(next).toISOString() };
}

function firstAfter(cron: Cron, ms: number): number {
  const next = cron.nextRun(new Date(ms));
  if (next === null) throw new Error("The schedule has no further tick");
  return next.getTime();
}
