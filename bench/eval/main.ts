import { readdirSync } from "node:fs";
import { resolve } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { stringify } from "yaml";
import type { z } from "zod";
import { messageOf } from "../../shared/errors.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { evaluateAgents } from "./agents.ts";
import { ToolCallRow } from "./bfcl.ts";
import { CorpusRow, evaluateRetrieval, QueryRow } from "./retrieval.ts";
import type { Rig } from "./rig.ts";
import { evaluateRouting, RoutingRow } from "./routing.ts";
import { halfOf, readSet, sampleOf } from "./sets.ts";
import { evaluateFlights, evaluateWeather, FlightRow, WeatherRow } from "./slots.ts";
import { evaluateToolCalls } from "./tool-calls.ts";

const MEASURES = ["routing", "weather", "flights", "retrieval", "toolCalls", "agents"] as const;
type Measure = (typeof MEASURES)[number];

interface Options {
  data: string;
  json?: boolean;
  only?: Measure[];
  sample?: number;
  misses?: boolean;
}

function count(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError("It must be a whole number above 0.");
  return Number(text);
}

/** Each gives its scores, or a text that says why it was skipped. */
function measures({ data, sample }: Options, rig: Rig): Record<Measure, () => Promise<object> | string> {
  // npm runs a script in the package's folder, and says where it was called from.
  const folder = resolve(process.env.INIT_CWD ?? ".", data);
  const files = readdirSync(folder);
  const on = <Row>(name: string, row: z.ZodType<Row>, run: (rows: Row[], rig: Rig) => Promise<object> | string) => {
    const rows = readSet(folder, files, name, row);
    return rows?.length ? run(sampleOf(rows, sample), rig) : `no rows in ${name}*.jsonl`;
  };
  return {
    routing: () => on("routing", RoutingRow, evaluateRouting),
    weather: () => on("weather-slots", WeatherRow, evaluateWeather),
    flights: () => on("flight-slots", FlightRow, evaluateFlights),
    retrieval: () =>
      on("retrieval-queries", QueryRow, (queries) => {
        const corpus = readSet(folder, files, "retrieval-corpus", CorpusRow);
        if (!corpus) return "no retrieval-corpus.jsonl";
        return evaluateRetrieval(corpus, queries, readSettings(process.env).embeddings, rig);
      }),
    toolCalls: () =>
      rig.model.startsWith("openai:")
        ? on("toolcalls", ToolCallRow, evaluateToolCalls)
        : "it needs TASKFLEET_MODEL=openai:<name>",
    agents: () => (rig.model === "offline" ? "it needs TASKFLEET_MODEL" : evaluateAgents(sample ?? 2, rig)),
  };
}

async function evaluate(options: Options): Promise<void> {
  // An API key alone does not choose a model here, as it would spend money on thousands of rows unasked.
  const model = process.env.TASKFLEET_MODEL || "offline";
  const miss: Rig["miss"] = (text, what) => {
    if (options.misses && (model !== "offline" || halfOf(text) === "tuning")) console.error(`${text}\n    ${what}`);
  };
  const run = measures(options, { model, concurrency: model === "offline" ? 32 : 1, miss });
  const scores: Partial<Record<Measure, object>> = {};
  const skipped: Partial<Record<Measure, string>> = {};
  for (const name of options.only ?? MEASURES) {
    const result = run[name]();
    if (typeof result === "string") skipped[name] = result;
    else scores[name] = await result;
  }
  const report = { model, ...scores, skipped };
  console.log(options.json ? JSON.stringify(report, null, 2) : stringify(report));
}

await new Command("npm run eval --")
  .description("Measures the bundled agents on public data sets. See docs/evaluation.md.")
  .requiredOption("--data <dir>", "the folder of the sets")
  .option("--json", "print JSON")
  .addOption(new Option("--only <measures...>", "run only these").choices(MEASURES))
  .option("--sample <rows>", "use this many rows of each set", count)
  .option("--misses", "list the rows that went wrong, on stderr")
  .action(evaluate)
  .parseAsync()
  .catch((error: unknown) => {
    console.error(messageOf(error));
    process.exitCode = 1;
  });
