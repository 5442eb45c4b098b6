import { z } from "zod";
import { flights, weather } from "../../bundled/index.ts";
import { knownCity } from "../../bundled/places/cities.ts";
import { callsFor, REPLIES } from "./dialogue.ts";
import type { Rig } from "./rig.ts";
import { halfOf, scoreBy, shareOf } from "./sets.ts";

/** For the rows that name no day. */
const TODAY = "2019-03-01";

export const WeatherRow = z.object({
  text: z.string(),
  lang: z.string(),
  location: z.array(z.string()),
  date: z.array(z.string()),
  city: z.string().nullish(),
  date_iso: z.iso.date().nullish(),
  today: z.iso.date().default(TODAY),
});
const Slot = z.object({ span: z.string(), value: z.string() }).nullable();
export const FlightRow = z.object({
  text: z.string(),
  lang: z.string().default("en"),
  today: z.iso.date(),
  origin: Slot,
  destination: Slot,
  departure_date: Slot,
  return_date: Slot,
});

/**
 * What became of one value. `asked`: it was stated, and the agent asked all the same. `unchecked`: a date was read, and
 * the row gives only its words. `garbled`: a place that the agent does not know was looked up under part of its name.
 */
type Verdict = "right" | "absent" | "asked" | "unchecked" | "garbled" | "wrong";

interface Judged {
  text: string;
  lang: string;
  calls: Record<string, unknown>[];
  verdicts: Verdict[];
}

export function judgeDate(used: unknown, isStated: boolean, expected: string | null | undefined): Verdict {
  if (used === undefined || used === REPLIES.date || used === REPLIES.returnDate) return isStated ? "asked" : "absent";
  if (!isStated) return "wrong";
  if (!expected) return "unchecked";
  return used === expected ? "right" : "wrong";
}

/** `names` are the ways in which the row gives the place, the fullest first. */
export function judgePlace(used: unknown, names: string[], expected: string | undefined): Verdict {
  if (typeof used !== "string" || used === REPLIES.city || used === REPLIES.origin) {
    return names.length > 0 ? "asked" : "absent";
  }
  const city = knownCity(used)?.name;
  if (city ?? expected) return city === expected ? "right" : city ? "wrong" : "garbled";
  return names.some((name) => letters(used).includes(letters(name))) ? "right" : "garbled";
}

const letters = (name: string) => name.toLowerCase().replaceAll(/[^\p{L}\p{N}]/gu, "");

export async function evaluateWeather(rows: z.infer<typeof WeatherRow>[], rig: Rig) {
  const judged = rows.map(async ({ text, lang, today, location, date, city, date_iso }): Promise<Judged> => {
    const calls = await callsFor(weather, text, today);
    // A city's name beside another place, as in "Paris" and "Texas", is not that city.
    const known = knownCity(location.length === 1 ? (city ?? location.join()) : location.join(", "))?.name;
    const verdicts = calls.flatMap((call) => [
      judgePlace(
        call.city,
        location.map((name) => name.replace(/,.*/, "")),
        known,
      ),
      judgeDate(call.start_date, date.length > 0, date_iso),
    ]);
    return { text, lang, calls, verdicts };
  });
  return summary(await Promise.all(judged), rig);
}

export async function evaluateFlights(rows: z.infer<typeof FlightRow>[], rig: Rig) {
  const place = (used: unknown, slot: z.infer<typeof Slot>) =>
    judgePlace(used, slot ? [slot.span.replace(/,.*/, ""), slot.value] : [], knownCity(slot?.value ?? "")?.name);
  const day = (used: unknown, slot: z.infer<typeof Slot>) => judgeDate(used, slot !== null, slot?.value);
  const judged = rows.map(async (row): Promise<Judged> => {
    const calls = await callsFor(flights, row.text, row.today);
    const [out, back] = calls;
    const verdicts = [
      place(out?.origin, row.origin),
      place(out?.destination, row.destination),
      day(out?.date, row.departure_date),
      day(back?.date, row.return_date),
    ];
    return { text: row.text, lang: row.lang, calls, verdicts };
  });
  return summary(await Promise.all(judged), rig);
}

function summary(judged: Judged[], { miss }: Rig) {
  const worstFirst = ["wrong", "garbled", "asked", "unchecked"] as const;
  const results = judged.map((row) => ({
    ...row,
    outcome: row.calls.length === 0 ? "declined" : (worstFirst.find((each) => row.verdicts.includes(each)) ?? "right"),
  }));
  for (const { text, outcome, calls } of results) {
    if (outcome !== "right") miss(text, `${outcome}: ${calls.map((call) => Object.values(call).join(" ")).join("; ")}`);
  }
  const score = (some: typeof results) => ({
    rows: some.length,
    ...Object.fromEntries(
      ["right", ...worstFirst.toReversed(), "declined"].map((name) => [
        name,
        shareOf(some, (row) => row.outcome === name),
      ]),
    ),
  });
  return {
    ...score(results),
    byHalf: scoreBy(results, ({ text }) => halfOf(text), score),
    byLanguage: scoreBy(results, ({ lang }) => lang, score),
  };
}
