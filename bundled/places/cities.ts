import { z } from "zod";
import { ToolError } from "../../sdk/index.ts";

export interface Place {
  name: string;
  chinese: string;
  lat: number;
  lon: number;
}

interface City extends Place {
  timezone: string;
  /** Every name that it goes by, airport codes included. */
  names: string[];
  /** What may follow its name, as in "London, UK". */
  regions: string[];
}

const CHINA = "China|CN|中国";
const USA = "USA|US|United States|美国";

// prettier-ignore
const rows = [
  ["Beijing|北京|Peking|PEK", 39.904, 116.407, "Asia/Shanghai", CHINA],
  ["Shanghai|上海|PVG", 31.23, 121.474, "Asia/Shanghai", CHINA],
  ["Guangzhou|广州|廣州", 23.129, 113.264, "Asia/Shanghai", `${CHINA}|Guangdong|广东`],
  ["Shenzhen|深圳", 22.543, 114.058, "Asia/Shanghai", `${CHINA}|Guangdong|广东`],
  ["Chengdu|成都", 30.657, 104.066, "Asia/Shanghai", `${CHINA}|Sichuan|四川`],
  ["Hangzhou|杭州", 30.274, 120.155, "Asia/Shanghai", `${CHINA}|Zhejiang|浙江`],
  ["Nanjing|南京", 32.06, 118.797, "Asia/Shanghai", `${CHINA}|Jiangsu|江苏`],
  ["Wuhan|武汉|武漢", 30.593, 114.306, "Asia/Shanghai", `${CHINA}|Hubei|湖北`],
  ["Xi'an|西安|Xian", 34.342, 108.94, "Asia/Shanghai", `${CHINA}|Shaanxi|陕西`],
  ["Chongqing|重庆|重慶", 29.563, 106.552, "Asia/Shanghai", CHINA],
  ["Hong Kong|香港|HK", 22.319, 114.169, "Asia/Hong_Kong", CHINA],
  ["Tokyo|东京|東京", 35.676, 139.65, "Asia/Tokyo", "Japan|JP|日本"],
  ["Singapore|新加坡", 1.352, 103.82, "Asia/Singapore", "SG"],
  ["Sydney|悉尼", -33.869, 151.209, "Australia/Sydney", "Australia|AU|NSW|澳大利亚"],
  ["London|伦敦|倫敦|LHR", 51.507, -0.128, "Europe/London", "UK|GB|England|United Kingdom|英国"],
  ["Paris|巴黎|CDG", 48.857, 2.352, "Europe/Paris", "France|FR|法国"],
  ["Berlin|柏林", 52.52, 13.405, "Europe/Berlin", "Germany|DE|德国"],
  ["New York|纽约|紐約|New York City|NYC|NY|JFK", 40.713, -74.006, "America/New_York", `${USA}|NY|New York`],
  ["Chicago|芝加哥", 41.878, -87.63, "America/Chicago", `${USA}|IL|Illinois`],
  ["Los Angeles|洛杉矶|LA|LAX", 34.052, -118.244, "America/Los_Angeles", `${USA}|CA|California`],
  ["San Francisco|旧金山|SF|SFO|San Fran", 37.775, -122.419, "America/Los_Angeles", `${USA}|CA|California`],
  ["Toronto|多伦多", 43.653, -79.383, "America/Toronto", "Canada|ON|Ontario|加拿大"],
] as const;

/** The cities of the sample data. A provider's geocoder knows the rest. */
export const cities: readonly City[] = rows.map(([written, lat, lon, timezone, regions]) => {
  const names = written.split("|");
  const [name = "", chinese = name] = names;
  return { name, chinese, lat, lon, timezone, names, regions: regions.split("|") };
});

/** Finds a city however it was typed: 北京市, "beijing", "NYC", "Paris, France". */
export function knownCity(typed: string): City | undefined {
  const wanted = key(typed);
  return cities.find(({ names, regions }) =>
    names.map(key).some((name) => {
      if (!wanted.includes(name)) return false;
      return wanted === name || regions.some((region) => key(region) === wanted.replace(name, ""));
    }),
  );
}

function key(name: string): string {
  return name
    .normalize("NFKC")
    .toLowerCase()
    .replaceAll(/[市省]|\bcity\b|[^\p{L}\p{N}]/gu, "");
}

export const CityName = z.string().trim().min(1).max(100).describe("In English or Chinese");

/** Where to look: a city, or a point. */
export const Where = z.object({
  city: CityName.optional(),
  lat: z.number().min(-90).max(90).optional(),
  lon: z.number().min(-180).max(180).optional(),
});

export function cityOrPoint({ city, lat, lon }: z.infer<typeof Where>): string | { lat: number; lon: number } {
  if (lat !== undefined && lon !== undefined) return { lat, lon };
  if (city !== undefined) return city;
  throw new ToolError("Give a city, or both lat and lon.", { code: "invalid_arguments" });
}

export function unknownCity(name: string): ToolError {
  return new ToolError(`I do not know a city called "${name}".`, { code: "unknown_city" });
}
