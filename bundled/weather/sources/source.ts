import { z } from "zod";
import type { Place } from "../../places/cities.ts";

/** Every source's conditions are read into these, which are then worded in either language. */
export const conditionsInChinese = {
  clear: "晴",
  "partly cloudy": "多云",
  overcast: "阴",
  fog: "雾",
  drizzle: "小雨",
  rain: "雨",
  snow: "雪",
  thunderstorm: "雷雨",
};
export type Condition = keyof typeof conditionsInChinese;

export const DayWeather = z.object({
  date: z.string(),
  condition: z.string(),
  high_c: z.number(),
  low_c: z.number(),
  humidity_percent: z.number().nullable(),
  wind_speed_ms: z.number().nullable(),
  wind_direction: z.string().nullable().describe("The compass point that it blows from"),
  precipitation_mm: z.number().nullable(),
});
export type DayWeather = z.infer<typeof DayWeather>;

export interface CurrentWeather {
  condition: Condition;
  temperature_c: number;
  humidity_percent: number | null;
  wind_speed_ms: number | null;
}

export const SourceName = z.enum(["sample data", "Open-Meteo", "OpenWeather"]);

export interface WeatherSource {
  name: z.infer<typeof SourceName>;
  locate(city: string): Promise<Place | undefined>;
  /** Every day that the source has for the place. */
  days(place: Place): Promise<DayWeather[]>;
  current(place: Place): Promise<CurrentWeather>;
}

export function compassPoint(degrees: number | null | undefined): string | null {
  if (degrees === null || degrees === undefined) return null;
  return ["N", "NE", "E", "SE", "S", "SW", "W", "NW"][Math.round(degrees / 45) % 8] ?? null;
}

export function toTenths(value: number): number {
  return Math.round(value * 10) / 10;
}
