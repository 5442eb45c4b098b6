import type { Database } from "../../sdk/index.ts";
import { knownCity, type Place } from "../places/cities.ts";
import { unknownCity } from "../places/inputs.ts";
import type { DayWeather, WeatherSource } from "./sources/source.ts";

const FRESH_FOR = "1 hour";

/** The source is part of each key, so one source's rows never answer for another's. */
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
  const { rows } = await db.query<{ place: Place }>(
    "select place from taskfleet_sample.geocoded where source = $1 and query = $2",
    [source.name, query],
  );
  if (rows[0]) return rows[0].place;

  const place = await source.locate(query);
  if (!place) throw unknownCity(city);
  await db.query("insert into taskfleet_sample.geocoded values ($1, $2, $3) on conflict do nothing", [
    source.name,
    query,
    place,
  ]);
  return place;
}

/** Fetches the place's days, unless that was done within the hour. */
export async function refresh(db: Database, source: WeatherSource, place: Place): Promise<void> {
  const key = [source.name, place.lat, place.lon];
  const fresh = await db.query(
    `select from taskfleet_sample.weather_data
     where (source, lat, lon) = ($1, $2, $3) and fetched_at > now() - $4::interval limit 1`,
    [...key, FRESH_FOR],
  );
  if (fresh.rowCount > 0) return;
  await db.query(
    `insert into taskfleet_sample.weather_data
     select $1, $4, $5, $2, $3, date, condition, high_c, low_c, humidity_percent, wind_speed_ms, wind_direction, precipitation_mm
     from json_populate_recordset(null::taskfleet_sample.weather_data, $6) order by date
     on conflict (source, lat, lon, date) do update set
       condition = excluded.condition, high_c = excluded.high_c, low_c = excluded.low_c,
       humidity_percent = excluded.humidity_percent, wind_speed_ms = excluded.wind_speed_ms,
       wind_direction = excluded.wind_direction, precipitation_mm = excluded.precipitation_mm, fetched_at = now()`,
    [...key, place.name, place.chinese, JSON.stringify(await source.days(place))],
  );
}

export async function storedDays(db: Database, source: WeatherSource, place: Place, range: [string, string]) {
  const { rows } = await db.query<{ day: DayWeather }>(
    `select to_json(w) as day from taskfleet_sample.weather_data w
     where (source, lat, lon) = ($1, $2, $3) and date between $4 and $5 order by date`,
    [source.name, place.lat, place.lon, ...range],
  );
  return rows.map(({ day }) => day);
}
