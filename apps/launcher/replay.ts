import { readFile, stat } from "node:fs/promises";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { z } from "zod";
import { Trace } from "../../sdk/client/traces.ts";
import { describeIssues, messageOf, SetupError } from "../../shared/errors.ts";
import { createLog } from "../../shared/log.ts";
import type { Environment } from "../../shared/settings/index.ts";
import type { ReplayReport } from "../../workers/agent/replay/report.ts";

export type { Difference, ReplayReport } from "../../workers/agent/replay/report.ts";

const MAX_TRACE_MB = 256;
const Versioned = z.object({ version: z.number(), spans: z.array(z.unknown()) });

/** Replays a trace file on the config's agents. It needs no server and no model's key. */
export async function replayFile(file: string, environment: Environment): Promise<ReplayReport> {
  const trace = await readTraceFile(file);
  // Only now, so that a wrong file is refused without the wait for LangGraph.
  const [{ readPlan }, { replay }] = await Promise.all([
    import("./plan.ts"),
    import("../../workers/agent/replay/replay.ts"),
  ]);
  const { given, config } = await readPlan(environment, []);
  return replay(trace, config.agents, { settings: given, log: createLog("silent") }).catch((error: unknown) => {
    // What a span holds is checked as it is used.
    throw error instanceof z.ZodError ? notATrace(file, `a span is damaged (${describeIssues(error)})`) : error;
  });
}

async function readTraceFile(file: string): Promise<Trace> {
  const found = await stat(file).catch(() => undefined);
  if (!found) throw new SetupError(`There is no file ${file}. Write one with: taskfleet trace <task id> --out ${file}`);
  if (found.isDirectory()) throw new SetupError(`${file} is a folder. Name one trace file in it.`);
  if (found.size > MAX_TRACE_MB * 2 ** 20) throw new SetupError(`${file} is over the limit of ${MAX_TRACE_MB} MB.`);

  let content: unknown;
  try {
    // Decoded by its byte-order mark, since PowerShell's > writes UTF-16.
    content = JSON.parse(legacyHookDecode(await readFile(file)));
  } catch (error) {
    throw notATrace(file, messageOf(error));
  }
  const version = Versioned.safeParse(content).data?.version;
  if (version === undefined) throw notATrace(file, 'it has no "version" and "spans"');
  if (version > Trace.shape.version.value)
    throw new SetupError(`${file} is from a newer Taskfleet. Upgrade to replay it.`);
  const trace = Trace.safeParse(content);
  if (!trace.success) throw notATrace(file, describeIssues(trace.error));
  return trace.data;
}

function notATrace(file: string, why: string): SetupError {
  return new SetupError(`${file} cannot be read as a trace from "taskfleet trace": ${why}`);
}
