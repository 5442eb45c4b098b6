import { mkdir, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { dollars } from "../../../sdk/client/dollars.ts";
import type { Client, Span, Trace } from "../../../sdk/client/index.ts";
import { Approval, deciderOf } from "../../../sdk/client/schemas.ts";
import { SetupError } from "../../launcher/environment.ts";
import { brief, print, printJson, printTable } from "./print.ts";

const BAR_WIDTH = 24;
const Decided = Approval.pick({ state: true, decidedBy: true, decider: true });

export async function traceCommand(
  client: Client,
  id: string,
  { out, json, waterfall }: { out?: string; json?: boolean; waterfall?: boolean },
): Promise<void> {
  const trace = await client.trace(id);
  if (out === undefined) return waterfall || (process.stdout.isTTY && !json) ? printWaterfall(trace) : printJson(trace);
  try {
    await mkdir(dirname(out), { recursive: true });
    await writeFile(out, `${JSON.stringify(trace, null, 2)}\n`);
  } catch (cause) {
    throw new SetupError(`The trace could not be written to ${out}. ${String(cause)}`, { cause });
  }
  if (json) printJson({ file: out, taskId: trace.taskId, traceId: trace.traceId });
  else print(`The trace is in ${out}.`);
}

function printWaterfall({ spans, takenAt, traceId }: Trace): void {
  const endOf = ({ endedAt }: Span): number => Date.parse(endedAt ?? takenAt);
  const first = Date.parse(spans[0]?.startedAt ?? takenAt);
  const wholeMs = spans.reduce((most, span) => Math.max(most, endOf(span) - first), 1);
  const cell = (time: number): number => Math.min(BAR_WIDTH - 1, Math.floor(((time - first) / wholeMs) * BAR_WIDTH));
  const depths = new Map<string | null, number>([[null, -1]]);

  const rows = spans.map((span) => {
    const depth = (depths.get(span.parentId) ?? 0) + 1;
    depths.set(span.id, depth);
    const [start, end] = [Date.parse(span.startedAt), endOf(span)];
    const bar = "█".repeat(Math.max(1, cell(end) - cell(start) + 1)).padStart(cell(end) + 1);
    return [`${"  ".repeat(depth)}${label(span)}`, duration(end - start).padStart(8), bar, remark(span)];
  });
  print(`Trace ${traceId}`);
  printTable(rows);
}

function label({ kind, name }: Span): string {
  if (kind === "queue") return name === "queue" ? name : `wait for ${name}`;
  return kind === "handoff" ? `handoff to ${name}` : `${kind} ${brief(name)}`;
}

function remark({ kind, endedAt, error, output, outcome, tokens, costUsd }: Span): string {
  if (endedAt === null) return "goes on";
  if (error) return brief(`${error.code}: ${error.message}`);
  const decided = kind === "approval" ? Decided.safeParse(output).data : undefined;
  if (decided) return brief(`${decided.state} by ${deciderOf(decided)}`);
  const cost = costUsd === undefined ? "" : `, cost ${dollars(costUsd)}`;
  return outcome ?? (tokens ? `${tokens.input} tokens in, ${tokens.output} out${cost}` : "");
}

function duration(ms: number): string {
  if (ms < 1_000) return `${ms} ms`;
  return ms < 600_000 ? `${(ms / 1_000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}
