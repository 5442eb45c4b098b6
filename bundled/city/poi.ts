import { sql } from "kysely";
import { z } from "zod";
import { defineTool, type Database } from "../../sdk/index.ts";
import { providerSettings } from "../outside/settings.ts";
import { cityOrPoint, knownCity, unknownCity } from "../places/cities.ts";
import { searchAmap } from "./amap.ts";
import { Poi, PoiSearch, typesOf } from "./poi-search.ts";
import type { Tables } from "./tables.ts";

export const poi = defineTool({
  name: "poi",
  description: "Find sights, restaurants or shops in a city or around a point, nearest first.",
  kind: "read",
  input: PoiSearch,
  output: z.object({ source: z.enum(["sample data", "AMap"]), places: z.array(Poi) }),
  async run(search, { db, signal }) {
    const settings = providerSettings();
    const at = cityOrPoint(search);
    if (settings.AMAP_API_KEY)
      return { source: "AMap" as const, places: await searchAmap(at, search, settings, signal) };
    return { source: "sample data" as const, places: await searchSamplePois(at, search, db) };
  },
});

function searchSamplePois(at: string | { lat: number; lon: number }, search: PoiSearch, db: Database): Promise<Poi[]> {
  const centre = typeof at === "string" ? knownCity(at) : at;
  if (!centre) throw unknownCity(search.city ?? "");
  const { lat, lon } = centre;
  const types = typesOf(search).map(({ type }) => type);
  // The radius is at most 50 km, and over that distance the earth can be taken as flat.
  const metres = sql<number>`round(111195 * sqrt((lat - ${lat}) ^ 2 + ((lon - ${lon}) * cosd(${lat})) ^ 2))`;
  const searchableText = sql<string>`concat_ws(' ', name, name_zh, type, case type
    when 'sight' then 'attractions sights 景点' when 'food' then 'restaurants 餐厅 美食' else 'shops 购物 商店' end)`;

  return db
    .kysely<Tables>()
    .selectFrom("taskfleet_sample.pois")
    .select(["name", "name_zh", "lat", "lon", metres.as("distance_m")])
    .select(sql<string>`type || case when indoors then ', indoors' else '' end`.as("type"))
    .select((eb) => eb.lit(null).as("address"))
    .where(metres, "<=", search.radius_m)
    .$if(types.length > 0, (query) => query.where("type", "in", types))
    .where(sql<number>`strpos(lower(${searchableText}), lower(${search.keyword ?? ""}))`, ">", 0)
    .orderBy("distance_m")
    .limit(search.limit)
    .execute();
}
