import { z } from "zod";
import { Where } from "../places/cities.ts";

export const PoiSearch = Where.extend({
  keyword: z.string().trim().max(80).optional().describe("Part of a name"),
  types: z.string().trim().max(80).optional().describe("sight, food or shopping, or AMap type codes, joined by |"),
  radius_m: z.int().min(1).max(50_000).default(20_000),
  limit: z.int().min(1).max(25).default(10),
});
export type PoiSearch = z.infer<typeof PoiSearch>;

export const Poi = z.object({
  name: z.string(),
  name_zh: z.string(),
  type: z.string(),
  address: z.string().nullable(),
  lat: z.number(),
  lon: z.number(),
  distance_m: z.number().nullable(),
});
export type Poi = z.infer<typeof Poi>;

const kinds = [
  { type: "sight", code: "110000", words: /sight|attraction|scenic|景/i },
  { type: "food", code: "050000", words: /food|restaurant|餐|食/i },
  { type: "shopping", code: "060000", words: /shop|购物|商/i },
];

/** Each type that was asked for, as the sample rows and as AMap name it. */
export function typesOf({ types }: PoiSearch): { type: string; code: string }[] {
  const asked = types?.split(/\s*[|,]\s*/).filter(Boolean) ?? [];
  return asked.map(
    (name) => kinds.find(({ code, words }) => code === name || words.test(name)) ?? { type: name, code: name },
  );
}
