import { z } from "zod";
import { defineTool, ToolError } from "../../sdk/index.ts";
import { knownCity } from "../places/cities.ts";

export const time = defineTool({
  name: "time",
  description: "Get the current date and time.",
  kind: "read",
  input: z.object({
    timezone: z.string().trim().max(100).optional().describe("An IANA name such as Asia/Shanghai. Default: the user's"),
  }),
  output: z.object({ timezone: z.string(), date: z.string(), time: z.string(), weekday: z.string() }),
  run(input, context) {
    const timeZone = input.timezone ? zoneOf(input.timezone) : context.timezone;
    const now = new Date();
    return {
      timezone: timeZone,
      date: now.toLocaleDateString("sv", { timeZone }),
      time: now.toLocaleTimeString("sv", { timeZone }),
      weekday: now.toLocaleDateString("en", { timeZone, weekday: "long" }),
    };
  },
});

/** Takes a zone, a city of the sample data, or a city that a zone is named after. */
function zoneOf(name: string): string {
  const ending = `/${name.toLowerCase().replaceAll(" ", "_")}`;
  const timeZone =
    knownCity(name)?.timezone ?? Intl.supportedValuesOf("timeZone").find((zone) => zone.toLowerCase().endsWith(ending));
  try {
    return timeZone ?? new Intl.DateTimeFormat("en", { timeZone: name }).resolvedOptions().timeZone;
  } catch {
    throw new ToolError(`I do not know the time zone of "${name}". Give one such as Asia/Shanghai.`, {
      code: "unknown_zone",
    });
  }
}
