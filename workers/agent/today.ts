// Making a format costs more than all the rest of a short task, and there are only some hundreds of zones.
const formats = new Map<string, Intl.DateTimeFormat>();

/** The day of an instant in a time zone, as YYYY-MM-DD. */
export function dayIn(timeZone: string, instant: string): string {
  const zone = timeZone.toLowerCase();
  // Swedish dates are written as ISO 8601 has them.
  const format = formats.get(zone) ?? new Intl.DateTimeFormat("sv-SE", { timeZone });
  formats.set(zone, format);
  return format.format(Date.parse(instant));
}
