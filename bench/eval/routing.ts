import { z } from "zod";
import { router } from "../../bundled/index.ts";
import { defineAgent, type Agent } from "../../sdk/index.ts";
import { bundledAgents, mapRows, withFleet, type Rig } from "./rig.ts";
import { halfOf, scoreBy, shareOf } from "./sets.ts";

const Route = z.enum(["customer-data", "support", "weather", "time", "places", "flights", "hotels", "none"]);
export const RoutingRow = z.object({ text: z.string().trim().min(1), lang: z.string(), route: Route });
type RoutingRow = z.infer<typeof RoutingRow>;

const RIGHT_AGENTS: Record<z.infer<typeof Route>, string[]> = {
  "customer-data": ["customer-data"],
  support: ["support"],
  weather: ["weather", "city"],
  time: ["city"],
  places: ["city"],
  flights: ["flights", "travel"],
  hotels: ["hotels", "travel"],
  none: ["analyst"],
};

/** A request that is split counts only if every part goes to a right agent. */
export function isRoutedRightly({ route }: RoutingRow, chosen: string[]): boolean {
  return chosen.length === 0 ? route === "none" : chosen.every((agent) => RIGHT_AGENTS[route].includes(agent));
}

/** Sends each row to the router on a fleet. The other agents keep their cards, and only note that they were reached. */
export async function evaluateRouting(rows: RoutingRow[], rig: Rig) {
  const reached = new Map<string, string[]>();
  const standIn = ({ name, description, examples, tags, routable, tools }: Agent) =>
    defineAgent({
      name,
      description,
      examples,
      tags,
      routable,
      tools,
      run: ({ contextId }) => void reached.set(contextId, [...(reached.get(contextId) ?? []), name]),
    });
  const agents = bundledAgents().map((agent) => (agent === router ? agent : standIn(agent)));

  const results = await withFleet(rig, { agents }, (fleet) =>
    mapRows(rows, rig.concurrency, async (row) => {
      const { contextId, state, error } = await fleet.ask(row.text, { agent: router.name });
      const chosen = reached.get(contextId) ?? [];
      const failed = state !== "completed";
      const right = !failed && isRoutedRightly(row, chosen);
      if (!right) rig.miss(row.text, `${row.route} went to ${error?.message ?? (chosen.join(", ") || "no agent")}`);
      return { ...row, right, failed };
    }),
  );
  const score = (some: typeof results) => ({ rows: some.length, accuracy: shareOf(some, ({ right }) => right) });
  return {
    ...score(results),
    failedTasks: results.filter(({ failed }) => failed).length,
    byHalf: scoreBy(results, ({ text }) => halfOf(text), score),
    byLanguage: scoreBy(results, ({ lang }) => lang, score),
    byRoute: scoreBy(results, ({ lang, route }) => `${lang} ${route}`, score),
  };
}
