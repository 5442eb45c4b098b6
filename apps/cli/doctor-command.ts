import { examineModels, type Check, type DoctorReport, type ModelReport } from "../launcher/doctor.ts";
import { print, printTable } from "./client/print.ts";
import { compareAndExit, counted } from "./compare.ts";

const LABELS: Partial<Record<Check["name"], string>> = { structuredOutput: "structured output" };

export function doctorCommand({ json }: { json?: boolean }): Promise<never> {
  const run = (): Promise<DoctorReport> => examineModels(process.env);
  return compareAndExit({ run, print: printReport, matches: ({ ok }) => ok, errorCode: "not_checked" }, json);
}

function printReport({ models, offline }: DoctorReport): void {
  for (const model of models) printModel(model);
  if (offline.length > 0) print(`On the offline engine: ${offline.join(", ")}.`);
  const failed = models.filter(({ checks }) => checks.some(({ verdict }) => verdict === "failed"));
  if (models.length === 0) print("No model is configured. Set TASKFLEET_MODEL and its provider's key to use one.");
  else print(`${counted(models.length, "model")}: ${models.length - failed.length} passed, ${failed.length} failed.`);
}

function printModel({ model, address, agents, fallbackFor, checks }: ModelReport): void {
  const uses = [
    agents.length > 0 && `for ${agents.join(", ")}`,
    fallbackFor.length > 0 && `as the fallback of ${fallbackFor.join(", ")}`,
  ].filter(Boolean);
  print(`${model}${address ? ` at ${address}` : ""}, ${uses.join(", and ") || "for knowledge search"}`);
  printTable(
    checks.flatMap(({ name, verdict, detail, fix }) => [
      [`  ${verdict === "failed" ? "FAILED" : verdict}`, LABELS[name] ?? name, detail],
      ...(fix ? [["", "", `Fix: ${fix}`]] : []),
    ]),
  );
  print("");
}
