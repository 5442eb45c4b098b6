import { constants } from "node:fs";
import { access, mkdir, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import type { Registry } from "../../agents/index.ts";
import type { Pool } from "../../db/index.ts";
import { messageOf, SetupError } from "../../errors.ts";
import type { Log } from "../../log.ts";
import type { TaskRow } from "../../tasks/index.ts";
import { readTrace } from "./read-trace.ts";

export interface TraceFiles {
  add(root: TaskRow): void;
  /** Resolves once those that were added are written. */
  stop(): Promise<void>;
}

/** Writes `<task id>.json` for each root after it has ended, so a full disk fails no task. */
export async function openTraceFiles(
  { folder, timezone }: { folder: string; timezone: string },
  stores: { db: Pool; registry: Registry },
  log: Log,
): Promise<TraceFiles> {
  try {
    await mkdir(folder, { recursive: true });
    await access(folder, constants.W_OK);
  } catch (cause) {
    throw new SetupError(`TASKFLEET_TRACE_DIR must be a folder that can be written to: ${messageOf(cause)}`, { cause });
  }
  const inTurn = pLimit(1);

  async function write(root: TaskRow): Promise<void> {
    const trace = await readTrace(stores, root, timezone);
    if (!trace) return;
    // Whatever watches the folder never sees half a file.
    const partial = join(folder, `.${root.id}.partial`);
    await writeFile(partial, `${JSON.stringify(trace, null, 2)}\n`, { mode: 0o600 });
    await rename(partial, join(folder, `${root.id}.json`));
  }

  return {
    add: (root) =>
      void inTurn(write, root).catch((error: unknown) =>
        log.warn({ err: error, traceId: root.traceId, taskId: root.id }, "a trace file was not written"),
      ),
    stop: () => inTurn(() => {}),
  };
}
