import { createHash } from "node:crypto";
import { ToolError } from "../../../sdk/index.ts";
import { cities, type Place } from "../../places/cities.ts";
import { addDays, daysBetween, todayIn } from "../../places/days.ts";
import { compassPoint, type Condition, type DayWeather, type WeatherSource } from "./source.ts";

const DAYS_BACK = 7;
const DAYS_AHEAD = 15;
const NEARBY_DEGREES = 0.5;

/** Made-up weather around today, which suits the latitude and season and is always the same for one city and day. */
export const sampleWeather: WeatherSource = {
  name: "sample data",
  locate: async () => undefined,
  async days(place) {
    const first = addDays(todayIn("UTC"), -DAYS_BACK);
    return Array.from({ length: DAYS_BACK + 1 + DAYS_AHEAD }, (_, index) => madeUp(place, addDays(first, index)));
  },
  async current({ lat, lon }) {
    const city = cities.find((each) => Math.hypot(each.lat - lat, each.lon - lon) < NEARBY_DEGREES);
    if (!city) throw new ToolError(`The sample data has no city near ${lat}, ${lon}.`, { code: "unknown_city" });
    const { high_c, low_c, ...day } = madeUp(city, todayIn(city.timezone));
    return { ...day, temperature_c: Math.round((high_c + low_c) / 2) };
  },
};

function madeUp({ name, lat }: Place, date: string): DayWeather & { condition: Condition } {
  const dice = createHash("sha256").update(`${name} ${date}`).digest();
  const roll = (index: number, sides: number) => dice.readUInt8(index) % sides;
  const summer = Math.cos((2 * Math.PI * daysBetween("2000-07-20", date)) / 365.25);
  const high_c = Math.round(31 - 0.3 * Math.abs(lat) + 0.25 * lat * summer + roll(0, 5));
  const skies: Condition[] = ["clear", "clear", "partly cloudy", "overcast", high_c < 4 ? "snow" : "rain"];
  const condition = skies[roll(1, skies.length)] ?? "clear";
  const wet = condition === "rain" || condition === "snow";
  return {
    date,
    condition,
    high_c,
    low_c: high_c - 5 - roll(2, 5),
    humidity_percent: (wet ? 70 : 35) + roll(3, 25),
    wind_speed_ms: 1 + roll(4, 7),
    wind_direction: compassPoint(45 * roll(5, 8)),
    precipitation_mm: wet ? 1 + roll(6, 12) : 0,
  };
}
