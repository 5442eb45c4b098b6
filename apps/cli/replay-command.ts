import { structuredPatch } from "diff";
import { stringify } from "yaml";
import { replayFile, type Difference, type ReplayReport } from "../launcher/replay.ts";
import { print } from "./client/print.ts";
import { compareAndExit, counted } from "./compare.ts";

const SUBJECTS: Record<Difference["kind"], string> = {
  model: "the model call",
  tool: "the call to",
  step: "the step",
  question: "the question of",
  approval: "the review of",
  sleep: "the sleep",
  signal: "the wait for the signal",
  delegation: "the delegation to",
  artifact: "the artifact",
  ending: "the ending",
};
const CHANGES: Record<Difference["change"], string> = {
  changed: "has changed",
  added: "is new",
  missing: "is no longer made",
};

/** LangChain's clients for these cannot be built without a key, although a replay never lets them send it. */
const MODEL_KEYS = ["ANTHROPIC", "CEREBRAS", "COHERE", "DEEPSEEK", "FIREWORKS", "GOOGLE", "GROQ", "MISTRAL", "XAI"];

export function replayCommand(file: string, { json }: { json?: boolean }): Promise<never> {
  // A replay must have no effects. An agent that reaches the outside without a tool nearly always uses `fetch`, so it
  // is blocked.
  globalThis.fetch = () => Promise.reject(new Error("A replay makes no requests: move this one into a tool"));
  for (const name of MODEL_KEYS) process.env[`${name}_API_KEY`] ||= "none";
  const run = (): Promise<ReplayReport> => replayFile(file, process.env);
  return compareAndExit(
    { run, print: printReport, matches: ({ matches }) => matches, errorCode: "not_replayed" },
    json,
  );
}

function printReport({ matches, tasks, calls, differences, notes }: ReplayReport): void {
  for (const { agent, kind, name, change, recorded, replayed } of differences) {
    print(`${agent}: ${[SUBJECTS[kind], name, CHANGES[change]].filter(Boolean).join(" ")}`);
    const { hunks } = structuredPatch("", "", asText(recorded), asText(replayed), "", "", { context: 2 });
    for (const { lines } of hunks) print(`${lines.map((line) => `  ${line[0]} ${line.slice(1)}`).join("\n")}\n`);
  }
  for (const line of notes) print(`Note: ${line}`);
  const extent = `${counted(tasks, "task")}, ${counted(calls, "recorded call")}`;
  print(
    matches ? `The replay matches the trace (${extent}).` : `${counted(differences.length, "difference")} (${extent}).`,
  );
}

/** YAML keeps a prompt's lines as lines. */
function asText(value: unknown): string {
  return value === undefined ? "" : stringify(value, { lineWidth: 0, aliasDuplicateObjects: false });
}
