import { z } from "zod";
import { ToolError } from "../../sdk/index.ts";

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
