import { sql, type Generated, type JSONColumnType } from "kysely";
import type { Database } from "../../sdk/index.ts";
import { knownCity, unknownCity, type Place } from "../places/cities.ts";
import type { DayWeather, WeatherSource } from "./sources/source.ts";

const FRESH_FOR = "1 hour";

export interface Tables {
  "taskfleet_sample.weather_data": {
    source: string;
    city: string;
    city_zh: string;
    lat: number;
    lon: number;
    /** It is written and compared as YYYY-MM-DD, and pg reads it as a `Date`. */
    date: Date | string;
    condition: string;
    high_c: number;
    low_c: number;
    humidity_percent: number | null;
    wind_speed_ms: number | null;
    wind_direction: string | null;
    precipitation_mm: number | null;
    fetched_at: Generated<Date>;
  };
  "taskfleet_sample.geocoded": { source: string; query: string; place: JSONColumnType<Place> };
}

/** The source is part of each key, so after a change of provider the old one's rows are not served as the new one's. */
export const migrations = {
  "sample-weather-1": `
    create schema if not exists taskfleet_sample;

    create table taskfleet_sample.weather_data (
      source text not null,
      city text not null,
      city_zh text not null,
      lat float8 not null,
      lon float8 not null,
      date date not null,
      condition text not null,
      high_c float8 not null,
      low_c float8 not null,
      humidity_percent float8,
      wind_speed_ms float8,
      wind_direction text,
      precipitation_mm float8,
      fetched_at timestamptz not null default now(),
      primary key (source, lat, lon, date)
    );

    create table taskfleet_sample.geocoded (
      source text not null,
      query text not null,
      place jsonb not null,
      primary key (source, query)
    );`,
};

export async function locate(db: Database, source: WeatherSource, city: string): Promise<Place> {
  const known = knownCity(city);
  if (known) return known;
  const query = city
    .normalize("NFKC")
    .toLowerCase()
    .replace(/(?<=..)市$/, "");
  const kysely = db.kysely<Tables>();
  const stored = await kysely
    .selectFrom("taskfleet_sample.geocoded")
    .select("place")
    .where("source", "=", source.name)
    .where("query", "=", query)
    .executeTakeFirst();
  if (stored) return stored.place;

  const place = await source.locate(query);
  if (!place) throw unknownCity(city);
  await kysely
    .insertInto("taskfleet_sample.geocoded")
    .values({ source: source.name, query, place: JSON.stringify(place) })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
  return place;
}

/** Fetches the place's days, unless that was done within the hour. */
export async function refresh(db: Database, source: WeatherSource, place: Place): Promise<void> {
  const fresh = await selectDays(db, source, place)
    .select("date")
    .where("fetched_at", ">", sql<Date>`now() - ${FRESH_FOR}::interval`)
    .limit(1)
    .executeTakeFirst();
  if (fresh) return;

  // Two calls may refresh one place at once. Both lock its rows in order of date, so they cannot deadlock.
  const days = (await source.days(place)).toSorted((a, b) => a.date.localeCompare(b.date));
  if (days.length === 0) return;
  const where = { source: source.name, city: place.name, city_zh: place.chinese, lat: place.lat, lon: place.lon };
  await db
    .kysely<Tables>()
    .insertInto("taskfleet_sample.weather_data")
    .values(days.map((day) => ({ ...where, ...day })))
    .onConflict((conflict) =>
      conflict.columns(["source", "lat", "lon", "date"]).doUpdateSet((eb) => ({
        condition: eb.ref("excluded.condition"),
        high_c: eb.ref("excluded.high_c"),
        low_c: eb.ref("excluded.low_c"),
        humidity_percent: eb.ref("excluded.humidity_percent"),
        wind_speed_ms: eb.ref("excluded.wind_speed_ms"),
        wind_direction: eb.ref("excluded.wind_direction"),
        precipitation_mm: eb.ref("excluded.precipitation_mm"),
        fetched_at: sql`now()`,
      })),
    )
    .execute();
}

export function storedDays(
  db: Database,
  source: WeatherSource,
  place: Place,
  range: [string, string],
): Promise<DayWeather[]> {
  return selectDays(db, source, place)
    .select(({ fn }) => fn<string>("to_json", ["date"]).as("date"))
    .select(["condition", "high_c", "low_c", "humidity_percent", "wind_speed_ms", "wind_direction", "precipitation_mm"])
    .where((eb) => eb.between("date", ...range))
    .orderBy("weather.date")
    .execute();
}

function selectDays(db: Database, source: WeatherSource, { lat, lon }: Place) {
  return db
    .kysely<Tables>()
    .selectFrom("taskfleet_sample.weather_data as weather")
    .where((eb) => eb.and({ source: source.name, lat, lon }));
}
