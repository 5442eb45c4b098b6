import { z } from "zod";

const url = z.url({ protocol: /^https?$/, error: "must be an http:// or https:// address" }).optional();
const key = z.string().optional();
const range = "must be a whole number of milliseconds, from 1 to 600000";
const milliseconds = z.coerce.number(range).pipe(z.int(range).min(1, range).max(600_000, range));

export const ProviderSettings = z
  .object({
    TASKFLEET_WEATHER: z
      .string()
      .toLowerCase()
      .pipe(z.enum(["sample", "open-meteo", "openweather"], "must be sample, open-meteo or openweather"))
      .optional(),
    TASKFLEET_LOOKUP_TIMEOUT_MS: milliseconds.default(6000),
    TASKFLEET_ANALYST_TIMEOUT_MS: milliseconds.default(10_000),
    OPEN_METEO_API_KEY: key,
    OPEN_METEO_BASE_URL: url,
    OPEN_METEO_GEOCODING_BASE_URL: url,
    OPENWEATHER_API_KEY: key,
    OPENWEATHER_BASE_URL: url,
    AMAP_API_KEY: key,
    AMAP_BASE_URL: url,
    SEARXNG_URL: url,
    DUCKDUCKGO_BASE_URL: url,
  })
  .refine((settings) => settings.TASKFLEET_WEATHER !== "openweather" || settings.OPENWEATHER_API_KEY, {
    path: ["OPENWEATHER_API_KEY"],
    error: "must be set when TASKFLEET_WEATHER is openweather",
  });
export type ProviderSettings = z.infer<typeof ProviderSettings>;

/** The bundled tools' settings. An empty value counts as unset. */
export function providerSettings(): ProviderSettings {
  const given = Object.keys(ProviderSettings.shape).map((name) => [name, process.env[name]?.trim() || undefined]);
  const { data, error } = ProviderSettings.safeParse(Object.fromEntries(given));
  if (error) throw new Error(error.issues.map(({ path, message }) => `${path.join()} ${message}`).join("; "));
  return data;
}
