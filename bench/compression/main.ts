// What compression saves: npm run bench:compression -- [--keep-turns N]
import { parseArgs } from "node:util";
import { createAgent } from "langchain";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startFleet } from "../../apps/launcher/testing.ts";
import { bundledConfig } from "../../bundled/index.ts";
import { defineAgent } from "../../sdk/index.ts";
import { conversations, MORE_TICKETS } from "./conversations.ts";
import { play, type Turn } from "./play.ts";
import { ENCODING, startReader } from "./reader.ts";

const TARGET = 0.4;
const MAX_REPORTING_ERROR = 0.1;

const keepTurns = parseArgs({ options: { "keep-turns": { type: "string" } } }).values["keep-turns"];
const compressed = keepTurns === undefined || { keepTurns: Number(keepTurns) };

let current: Turn | undefined;
const reader = await startReader((messages) => current?.reply(messages) ?? { content: "" });
const { tools } = flattenConfig(bundledConfig);
const agents = Object.entries(conversations).flatMap(([name, lookups]) =>
  [false, true].map((compression) =>
    defineAgent({
      name: `${name}-${compression}`,
      description: name,
      tools: tools.filter((tool) => lookups.some((lookup) => lookup.tool === tool.name)),
      graph: (kit) => createAgent({ model: kit.model, tools: kit.tools, systemPrompt: "Answer from your tools." }),
      checkpoints: "effects",
      model: { name: "openai:reader", baseUrl: reader.url, apiKey: "none" },
      compression: compression && compressed,
    }),
  ),
);
const fleet = await startFleet({ agents, include: [bundledConfig] });

async function converse(name: string, compression: boolean) {
  const { turns, facts } = play(conversations[name] ?? []);
  const agent = `${name}-${compression}`;
  const totals = { tokens: 0, reportedSaved: 0 };
  for (const turn of turns) {
    current = turn;
    const { usage, error } = await fleet.ask(turn.text, { agent, contextId: agent });
    if (error) throw new Error(`${agent}, "${turn.text}": ${error.message}`);
    totals.tokens += usage.inputTokens;
    totals.reportedSaved += usage.savedTokens;
  }
  return { ...totals, ...facts };
}

try {
  await fleet.db.query(MORE_TICKETS);
  const rows: Record<string, Record<string, number>> = {};
  const all: Record<string, number> = {};
  for (const name of Object.keys(conversations)) {
    const whole = await converse(name, false);
    const { tokens, ...rest } = await converse(name, true);
    const row = { whole: whole.tokens, compressed: tokens, ...rest };
    rows[name] = row;
    for (const [column, value] of Object.entries(row)) all[column] = (all[column] ?? 0) + value;
  }
  const saved = ({ whole = 0, compressed = 0 }: Record<string, number>) => 1 - compressed / whole;
  const table = Object.entries({ ...rows, all }).map(([name, row]) => [
    name,
    { saved: `${(100 * saved(row)).toFixed(1)}%`, ...row },
  ]);
  console.log(`Prompt tokens (${ENCODING}) over 20 turns, and the facts that later turns needed:`);
  console.table(Object.fromEntries(table));
  const reallySaved = (all.whole ?? 0) - (all.compressed ?? 0);
  const error = (all.reportedSaved ?? 0) / reallySaved - 1;
  console.log(`usage.savedTokens is off by ${(100 * error).toFixed(1)}%, of ${reallySaved} tokens saved`);
  if (Math.abs(error) > MAX_REPORTING_ERROR) {
    console.error(`Missed the target: usage.savedTokens within ${100 * MAX_REPORTING_ERROR}% of the saving`);
    process.exitCode = 1;
  }
  if (saved(all) < TARGET || all.lost !== 0) {
    console.error(`Missed the target: ${100 * TARGET}% saved, and no fact lost`);
    process.exitCode = 1;
  }
} finally {
  await fleet.stop();
  reader.stop();
}
