import { z } from "zod";
import { ToolError } from "../../sdk/index.ts";
import { getJson, type Fault, type Service } from "../outside/get-json.ts";
import type { ProviderSettings } from "../outside/settings.ts";
import { knownCity, unknownCity } from "../places/cities.ts";
import { typesOf, type Poi, type PoiSearch } from "./poi-search.ts";

/** An empty text arrives as `[]`. */
const text = z
  .union([z.string(), z.tuple([])])
  .optional()
  .transform((value) => (typeof value === "string" && value) || null);
/** Longitude first. */
const Location = z.string().regex(/^-?[\d.]+,-?[\d.]+$/);
const Failure = z.object({ status: z.literal("0"), info: z.string(), infocode: z.string().optional() });
const Geocodes = z.object({ geocodes: z.array(z.object({ location: Location })).default([]) });
const Around = z.object({
  pois: z.array(z.object({ name: z.string(), type: text, address: text, location: Location, distance: text })),
});

export async function searchAmap(
  at: string | { lat: number; lon: number },
  search: PoiSearch,
  settings: ProviderSettings,
  signal: AbortSignal,
): Promise<Poi[]> {
  const service: Service = {
    name: "AMap",
    baseUrl: settings.AMAP_BASE_URL ?? "https://restapi.amap.com",
    key: ["key", settings.AMAP_API_KEY],
    timeoutMs: settings.TASKFLEET_LOOKUP_TIMEOUT_MS,
    signal,
    faultIn,
  };
  const query = {
    location: typeof at === "string" ? await geocode(service, at) : `${at.lon.toFixed(6)},${at.lat.toFixed(6)}`,
    keywords: search.keyword || undefined,
    types:
      typesOf(search)
        .map(({ code }) => code)
        .join("|") || undefined,
    radius: search.radius_m,
    sortrule: "distance",
    offset: search.limit,
  };
  const { pois } = await getJson(service, "/v3/place/around", query, Around);
  return pois.map(({ name, type, address, location, distance }) => {
    const [lon = 0, lat = 0] = location.split(",").map(Number);
    return { name, name_zh: name, type: type ?? "", address, lat, lon, distance_m: distance ? Number(distance) : null };
  });
}

async function geocode(service: Service, name: string): Promise<string> {
  const city = knownCity(name);
  if (city && !city.regions.includes("China")) {
    throw new ToolError(`AMap has places in China only, and not in ${city.name}.`, { code: "outside_china" });
  }
  const { geocodes } = await getJson(service, "/v3/geocode/geo", { address: city?.chinese ?? name }, Geocodes);
  if (!geocodes[0]) throw unknownCity(name);
  return geocodes[0].location;
}

/**
 * AMap reports errors inside an HTTP 200. Its per-second rate limit is worth a retry, and a bad key or a spent daily
 * quota is not.
 */
function faultIn(body: unknown): Fault | undefined {
  const failure = Failure.safeParse(body).data;
  if (!failure) return undefined;
  const { info, infocode = "" } = failure;
  return { reason: `${info} ${infocode}`.trim(), transient: /QPS|TOO_FREQUENT|ENGINE_RESPONSE/.test(info) };
}
