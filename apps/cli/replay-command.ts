import { structuredPatch } from "diff";
import { stringify } from "yaml";
import { SetupError } from "../launcher/environment.ts";
import { replayFile, type Difference, type ReplayReport } from "../launcher/replay.ts";
import { note, print, printJson } from "./client/print.ts";

/** As `diff` has them. */
const EXIT = { same: 0, different: 1, trouble: 2 };

const SUBJECTS: Record<Difference["kind"], string> = {
  model: "the model call",
  tool: "the call to",
  step: "the step",
  question: "the question of",
  delegation: "the delegation to",
  artifact: "the artifact",
  ending: "the ending",
};
const CHANGES: Record<Difference["change"], string> = {
  changed: "has changed",
  added: "is new",
  missing: "is no longer made",
};

export async function replayCommand(file: string, { json }: { json?: boolean }): Promise<never> {
  // Code that goes round the fleet to reach the outside mostly does so through this.
  globalThis.fetch = () => Promise.reject(new Error("A replay makes no requests: move this one into a tool"));
  // Stdout carries the result, which a console.log in the project's code would spoil.
  const { log } = console;
  console.log = console.error;
  const result = await replayFile(file, process.env).catch((error: unknown) => ({ error }));
  console.log = log;

  let code = EXIT.trouble;
  if ("error" in result) {
    const { error } = result;
    if (json) printJson({ error: { code: "not_replayed", message: error instanceof Error ? error.message : error } });
    if (error instanceof SetupError) note(error.message);
    else console.error(error);
  } else {
    if (json) printJson(result);
    else printReport(result);
    code = result.matches ? EXIT.same : EXIT.different;
  }
  // The project's own code may have left a timer or a connection open.
  await new Promise((flushed) => process.stdout.write("", flushed));
  process.exit(code);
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

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
