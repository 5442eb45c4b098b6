import { z } from "zod";
import { ToolError } from "../../sdk/index.ts";

const DAY_MS = 86_400_000;
const weekdays = new Intl.DateTimeFormat("en", { weekday: "long", timeZone: "UTC" });

/** A calendar day as YYYY-MM-DD. It also takes 2025/7/30 and 2025年7月30日, which cannot be misread. */
export const Day = z
  .string()
  .describe("YYYY-MM-DD")
  .transform((typed) => {
    const parts = /^(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)[日号]?$/.exec(typed.normalize("NFKC").trim());
    return parts ? dayOf(Number(parts[1]), Number(parts[2]), Number(parts[3])) : typed;
  })
  .pipe(z.iso.date("Expected a real date, as YYYY-MM-DD"));

export function dayOf(year: number, month: number, day: number): string {
  return `${String(year).padStart(4, "0")}-${String(month).padStart(2, "0")}-${String(day).padStart(2, "0")}`;
}

export function addDays(day: string, count: number): string {
  return new Date(Date.parse(day) + count * DAY_MS).toISOString().slice(0, 10);
}

/** For a prompt, since models look a date up more reliably than they count to it. */
export function comingDays(today: string): string {
  const named = ["Tomorrow (明天)", "The day after tomorrow (后天)"].map(
    (name, index) => `${name} is ${addDays(today, index + 1)}.`,
  );
  const week = Array.from({ length: 7 }, (_, index) => addDays(today, index + 1));
  return [...named, ...week.map((day) => `The coming ${weekdays.format(new Date(day))} is ${day}.`)].join(" ");
}

export function daysBetween(from: string, to: string): number {
  return (Date.parse(to) - Date.parse(from)) / DAY_MS;
}

export function todayIn(timeZone: string): string {
  return new Date().toLocaleDateString("sv", { timeZone });
}

export function assertInOrder(start: string, end: string): void {
  if (end < start) throw new ToolError(`The range ends (${end}) before it starts (${start}).`, { code: "bad_range" });
}
