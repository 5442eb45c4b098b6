import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import pLimit from "p-limit";
import { z } from "zod";
import { defineTool, ToolError } from "../../../sdk/index.ts";
import { providerSettings } from "../../outside/settings.ts";

const PROGRAM = fileURLToPath(new URL("python-process.js", import.meta.url));
const MEMORY_MB = 64;
const MAX_PRINTED = 8000;
const MAX_REPLY_BYTES = 256 * 1024;
/** Monty stops a program itself. This is for the process to start, and for one operation that Monty cannot interrupt. */
const KILL_AFTER_MS = 5000;

const Reply = z.object({ printed: z.string(), result: z.unknown().optional(), error: z.string().optional() });

const inTurn = pLimit(4);

export const pythonSandbox = defineTool({
  name: "python_sandbox",
  description: `Run Python, and get what it prints and the value of its last expression. The interpreter is Monty, a subset of Python: it has json, re, math and datetime, but no classes, collections, statistics, numpy or pandas, and formats only with f-strings (no "," separator). No files, network, environment or clock. Limits: ${MEMORY_MB} MB, 10 seconds by default, ${MAX_PRINTED} printed characters.`,
  kind: "read",
  input: z.object({
    code: z.string().min(1).max(50_000),
    inputs: z.record(z.string(), z.unknown()).nullish().describe("Variables to define, by name"),
  }),
  output: z.object({ printed: z.string(), truncated: z.boolean(), result: z.unknown() }),
  async run({ code, inputs }, { signal }) {
    const timeoutMs = providerSettings().TASKFLEET_ANALYST_TIMEOUT_MS;
    const limits = { maxDurationSecs: timeoutMs / 1000, maxMemory: MEMORY_MB * 1024 * 1024, maxRecursionDepth: 200 };
    const job = JSON.stringify({ code, inputs: inputs ?? {}, limits, maxPrinted: MAX_PRINTED });
    const { printed, result, error } = Reply.parse(JSON.parse(await inTurn(() => runProcess(job, timeoutMs, signal))));
    const shown = printed.slice(0, MAX_PRINTED);
    if (error === undefined) return { printed: shown, truncated: printed !== shown, result };
    const message = [error.slice(-2000), shown && `It had printed:\n${shown.slice(-2000)}`].filter(Boolean).join("\n");
    throw new ToolError(message, { code: /^TimeoutError/m.test(error) ? "timeout" : "python_error" });
  },
});

function runProcess(job: string, timeoutMs: number, signal: AbortSignal): Promise<string> {
  signal.throwIfAborted();
  const bounds = { timeout: timeoutMs + KILL_AFTER_MS, maxBuffer: MAX_REPLY_BYTES, killSignal: "SIGKILL" as const };
  return new Promise((resolve, reject) => {
    const args = [`--max-old-space-size=${4 * MEMORY_MB}`, PROGRAM];
    const child = execFile(process.execPath, args, { ...bounds, env: {}, signal }, (cause, stdout) => {
      if (!cause) return resolve(stdout);
      const fail = (code: string, message: string): void => reject(new ToolError(message, { code, cause }));
      if (cause.code === "ERR_CHILD_PROCESS_STDIO_MAXBUFFER")
        fail("too_large", `The result is over ${MAX_REPLY_BYTES} bytes`);
      else if (cause.killed) fail("timeout", `The program was stopped after ${timeoutMs} ms`);
      else fail("python_error", `The interpreter ended with ${cause.signal ?? `status ${cause.code}`}`);
    });
    // A process that ends early breaks the pipe, and its end is reported above.
    child.stdin?.on("error", () => {}).end(job);
  });
}
