import { z } from "zod";
import { getJson, type Service } from "../../outside/get-json.ts";
import type { ProviderSettings } from "../../outside/settings.ts";
import { compassPoint, toTenths, type Condition, type DayWeather, type WeatherSource } from "./source.ts";

/**
 * The forecast has eight three-hour steps a day, and a later day needs this many. The last day is cut short, and with
 * fewer steps its high and low would be those of the night alone.
 */
const STEPS_NEEDED = 6;

const fall = z.object({ "3h": z.number().optional() }).optional();
const Reading = z.object({
  weather: z.array(z.object({ description: z.string() })).min(1),
  main: z.object({ temp: z.number(), humidity: z.number() }),
  wind: z.object({ speed: z.number(), deg: z.number().optional() }),
});
const Step = Reading.extend({
  dt: z.number(),
  main: Reading.shape.main.extend({ temp_min: z.number(), temp_max: z.number() }),
  rain: fall,
  snow: fall,
});
type Step = z.infer<typeof Step>;
const Forecast = z.object({ list: z.array(Step), city: z.object({ timezone: z.number() }) });
const Matches = z.array(
  z.object({
    name: z.string(),
    local_names: z.object({ zh: z.string().optional() }).optional(),
    lat: z.number(),
    lon: z.number(),
    country: z.string(),
    state: z.string().optional(),
  }),
);

export function openWeather(settings: ProviderSettings, signal: AbortSignal): WeatherSource {
  const service: Service = {
    name: "OpenWeather",
    baseUrl: settings.OPENWEATHER_BASE_URL ?? "https://api.openweathermap.org",
    key: ["appid", settings.OPENWEATHER_API_KEY],
    timeoutMs: settings.TASKFLEET_LOOKUP_TIMEOUT_MS,
    signal,
  };
  return {
    name: "OpenWeather",
    async locate(city) {
      const [match] = await getJson(service, "/geo/1.0/direct", { q: city, limit: 1 }, Matches);
      if (!match) return undefined;
      const name = [match.name, match.state, match.country].filter(Boolean).join(", ");
      return { name, chinese: match.local_names?.zh ?? name, lat: match.lat, lon: match.lon };
    },
    async days({ lat, lon }) {
      const { list, city } = await getJson(service, "/data/2.5/forecast", { lat, lon, units: "metric" }, Forecast);
      const dateOf = ({ dt }: Step) => new Date((dt + city.timezone) * 1000).toISOString().slice(0, 10);
      return [...new Set(list.map(dateOf))].flatMap((date, index) => {
        const steps = list.filter((step) => dateOf(step) === date);
        return index === 0 || steps.length >= STEPS_NEEDED ? wholeDay(date, steps) : [];
      });
    },
    async current({ lat, lon }) {
      const now = await getJson(service, "/data/2.5/weather", { lat, lon, units: "metric" }, Reading);
      const { temp, humidity } = now.main;
      return {
        condition: worstOf([now]),
        temperature_c: temp,
        humidity_percent: humidity,
        wind_speed_ms: now.wind.speed,
      };
    },
  };
}

function wholeDay(date: string, steps: Step[]): DayWeather {
  const sum = (value: (step: Step) => number) => steps.reduce((total, step) => total + value(step), 0);
  const { wind } = steps.reduce((windiest, step) => (step.wind.speed > windiest.wind.speed ? step : windiest));
  return {
    date,
    condition: worstOf(steps),
    high_c: Math.max(...steps.map(({ main }) => main.temp_max)),
    low_c: Math.min(...steps.map(({ main }) => main.temp_min)),
    humidity_percent: Math.round(sum(({ main }) => main.humidity) / steps.length),
    wind_speed_ms: wind.speed,
    wind_direction: compassPoint(wind.deg),
    precipitation_mm: toTenths(sum(({ rain, snow }) => (rain?.["3h"] ?? 0) + (snow?.["3h"] ?? 0))),
  };
}

const worstFirst: [RegExp, Condition][] = [
  [/thunder|squall|tornado/, "thunderstorm"],
  [/snow|sleet/, "snow"],
  [/rain/, "rain"],
  [/drizzle/, "drizzle"],
  [/mist|fog|haze|smoke|dust|sand|ash/, "fog"],
  [/overcast/, "overcast"],
  [/cloud/, "partly cloudy"],
];

function worstOf(readings: z.infer<typeof Reading>[]): Condition {
  const words = readings.flatMap(({ weather }) => weather.map(({ description }) => description)).join();
  return worstFirst.find(([pattern]) => pattern.test(words))?.[1] ?? "clear";
}
