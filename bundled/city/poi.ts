import { z } from "zod";
import { defineTool } from "../../sdk/index.ts";
import { providerSettings } from "../outside/settings.ts";
import { cityOrPoint } from "../places/inputs.ts";
import { searchAmap } from "./amap.ts";
import { Poi, PoiSearch } from "./poi-search.ts";
import { searchSamplePois } from "./sample-pois.ts";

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
