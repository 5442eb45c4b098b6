import { z } from "zod";
import { getJson, type Service } from "../../outside/get-json.ts";
import type { ProviderSettings } from "../../outside/settings.ts";
import { compassPoint, type Condition, type WeatherSource } from "./source.ts";

const column = z.array(z.number().nullable());
const Daily = z.object({
  weather_code: column,
  temperature_2m_max: column,
  temperature_2m_min: column,
  relative_humidity_2m_mean: column.optional(),
  wind_speed_10m_max: column.optional(),
  wind_direction_10m_dominant: column.optional(),
  precipitation_sum: column.optional(),
});
const Current = z.object({
  weather_code: z.number(),
  temperature_2m: z.number(),
  relative_humidity_2m: z.number().nullish(),
  wind_speed_10m: z.number().nullish(),
});
const text = z.string().optional();
/** With no match, `results` is left out. */
const Matches = z.object({
  results: z
    .array(
      z.object({
        name: z.string(),
        latitude: z.number(),
        longitude: z.number(),
        admin1: text,
        country: text,
        country_code: text,
      }),
    )
    .default([]),
});

export function openMeteo(settings: ProviderSettings, signal: AbortSignal): WeatherSource {
  const key = settings.OPEN_METEO_API_KEY;
  const service = (host: string, baseUrl = `https://${key ? "customer-" : ""}${host}.open-meteo.com`): Service => {
    return {
      name: "Open-Meteo",
      baseUrl,
      key: ["apikey", key],
      timeoutMs: settings.TASKFLEET_LOOKUP_TIMEOUT_MS,
      signal,
    };
  };
  const forecasts = service("api", settings.OPEN_METEO_BASE_URL);
  const geocoder = service("geocoding-api", settings.OPEN_METEO_GEOCODING_BASE_URL);
  const common = { timezone: "auto", wind_speed_unit: "ms" };

  return {
    name: "Open-Meteo",
    async locate(city) {
      // It searches by the bare name, so a region after a comma has to choose among the matches here.
      const [name = "", region] = city.split(/\s*,\s*/);
      const language = /\p{Script=Han}/u.test(name) ? "zh" : "en";
      const { results } = await getJson(geocoder, "/v1/search", { name, count: 20, language }, Matches);
      const match = results.find(
        ({ admin1, country, country_code }) =>
          !region || [admin1, country, country_code].some((each) => each?.toLowerCase() === region.toLowerCase()),
      );
      if (!match) return undefined;
      const label = [...new Set([match.name, match.admin1, match.country])].filter(Boolean).join(", ");
      return { name: label, chinese: label, lat: match.latitude, lon: match.longitude };
    },
    async days({ lat, lon }) {
      const query = { ...common, latitude: lat, longitude: lon, past_days: 7, forecast_days: 16 };
      const reply = z.object({ daily: Daily.extend({ time: z.array(z.iso.date()) }) });
      const { daily } = await getJson(
        forecasts,
        "/v1/forecast",
        { ...query, daily: Object.keys(Daily.shape).join() },
        reply,
      );
      return daily.time.flatMap((date, index) => {
        const at = (values: (number | null)[] | undefined) => values?.[index] ?? null;
        const [code, high_c, low_c] = [
          at(daily.weather_code),
          at(daily.temperature_2m_max),
          at(daily.temperature_2m_min),
        ];
        if (code === null || high_c === null || low_c === null) return [];
        return {
          date,
          condition: conditionOf(code),
          high_c,
          low_c,
          humidity_percent: at(daily.relative_humidity_2m_mean),
          wind_speed_ms: at(daily.wind_speed_10m_max),
          wind_direction: compassPoint(at(daily.wind_direction_10m_dominant)),
          precipitation_mm: at(daily.precipitation_sum),
        };
      });
    },
    async current({ lat, lon }) {
      const query = { ...common, latitude: lat, longitude: lon, current: Object.keys(Current.shape).join() };
      const { current } = await getJson(forecasts, "/v1/forecast", query, z.object({ current: Current }));
      return {
        condition: conditionOf(current.weather_code),
        temperature_c: current.temperature_2m,
        humidity_percent: current.relative_humidity_2m ?? null,
        wind_speed_ms: current.wind_speed_10m ?? null,
      };
    },
  };
}

/** The last WMO weather code of each condition. */
const lastCodes = [
  [1, "clear"],
  [2, "partly cloudy"],
  [3, "overcast"],
  [48, "fog"],
  [57, "drizzle"],
  [67, "rain"],
  [77, "snow"],
  [82, "rain"],
  [86, "snow"],
] as const;

function conditionOf(code: number): Condition {
  return lastCodes.find(([last]) => code <= last)?.[1] ?? "thunderstorm";
}
