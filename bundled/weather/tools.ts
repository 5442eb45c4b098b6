import { z } from "zod";
import { defineTool } from "../../sdk/index.ts";
import { providerSettings } from "../outside/settings.ts";
import { CityName, cityOrPoint, Where } from "../places/cities.ts";
import { assertInOrder, Day } from "../places/days.ts";
import { locate, refresh, storedDays } from "./cache.ts";
import { openMeteo } from "./sources/open-meteo.ts";
import { openWeather } from "./sources/open-weather.ts";
import { sampleWeather } from "./sources/sample.ts";
import { conditionsInChinese, DayWeather, SourceName, toTenths, type WeatherSource } from "./sources/source.ts";

const MPH_PER_MS = 2.237;

function chosenSource(signal: AbortSignal): WeatherSource {
  const settings = providerSettings();
  const choice = settings.TASKFLEET_WEATHER ?? (settings.OPENWEATHER_API_KEY ? "openweather" : "sample");
  if (choice === "sample") return sampleWeather;
  return (choice === "open-meteo" ? openMeteo : openWeather)(settings, signal);
}

export const queryWeather = defineTool({
  name: "query_weather",
  description: "Get a city's weather for each day of a range, both ends included. A day with no data is left out.",
  kind: "read",
  input: z.object({ city: CityName, start_date: Day, end_date: Day.optional() }),
  output: z.object({ city: z.string(), source: SourceName, days: z.array(DayWeather) }),
  async run({ city, start_date, end_date = start_date }, { cacheDb: db, signal }) {
    assertInOrder(start_date, end_date);
    const source = chosenSource(signal);
    const place = await locate(db, source, city);
    await refresh(db, source, place);
    return { city: place.name, source: source.name, days: await storedDays(db, source, place, [start_date, end_date]) };
  },
});

export const currentWeather = defineTool({
  name: "weather",
  description: "Get the weather right now, in a city or at a point.",
  kind: "read",
  input: Where.extend({
    units: z.enum(["metric", "imperial"]).default("metric"),
    lang: z.string().max(10).default("en").describe("en or zh"),
  }),
  output: z.object({
    place: z.string(),
    source: SourceName,
    condition: z.string(),
    temperature: z.number(),
    temperature_unit: z.enum(["°C", "°F"]),
    humidity_percent: z.number().nullable(),
    wind_speed: z.number().nullable(),
    wind_unit: z.enum(["m/s", "mph"]),
  }),
  async run({ units, lang, ...where }, { cacheDb: db, signal }) {
    const source = chosenSource(signal);
    const at = cityOrPoint(where);
    const point = `${where.lat}, ${where.lon}`;
    const place = typeof at === "string" ? await locate(db, source, at) : { ...at, name: point, chinese: point };
    const { condition, temperature_c, humidity_percent, wind_speed_ms } = await source.current(place);
    const [chinese, metric] = [/^zh/i.test(lang), units === "metric"];
    return {
      place: chinese ? place.chinese : place.name,
      source: source.name,
      condition: chinese ? conditionsInChinese[condition] : condition,
      temperature: toTenths(metric ? temperature_c : temperature_c * 1.8 + 32),
      temperature_unit: metric ? ("°C" as const) : ("°F" as const),
      humidity_percent,
      wind_speed: wind_speed_ms && toTenths(wind_speed_ms * (metric ? 1 : MPH_PER_MS)),
      wind_unit: metric ? ("m/s" as const) : ("mph" as const),
    };
  },
});
