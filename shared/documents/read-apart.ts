import { fork } from "node:child_process";
import { createRequire } from "node:module";
import { extname } from "node:path";
import { pathToFileURL } from "node:url";
import pLimit from "p-limit";
import { z } from "zod";
import { UnreadableFile, type DocumentFormat } from "./formats.ts";

const TIMEOUT_MS = 30_000;
const HEAP_MB = 512;
const Result = z.union([z.object({ text: z.string() }), z.object({ reason: z.string() })]);
const inTurn = pLimit(2);

/** A document's text, read in a process of its own, so that a hostile file cannot stall or end this one. */
export function readApart(bytes: Buffer, format: DocumentFormat, encoding?: string): Promise<string> {
  const extension = extname(import.meta.url);
  // Run from its sources, as in the tests, the program needs a loader.
  const loader =
    extension === ".ts" ? [`--import=${pathToFileURL(createRequire(import.meta.url).resolve("tsx")).href}`] : [];
  const read = (resolve: (text: string) => void, reject: (error: Error) => void): void => {
    const child = fork(new URL(`reader-process${extension}`, import.meta.url), [format, encoding ?? []].flat(), {
      execArgv: [`--max-old-space-size=${HEAP_MB}`, ...loader],
      stdio: ["pipe", "ignore", "ignore", "ipc"],
      env: {},
      timeout: TIMEOUT_MS,
      killSignal: "SIGKILL",
    });
    child.on("message", (message) => {
      const result = Result.safeParse(message).data;
      if (result && "text" in result) resolve(result.text);
      else if (result) reject(new UnreadableFile(result.reason));
    });
    child.on("error", reject);
    child.on("close", () =>
      reject(new UnreadableFile(`reading it took more than ${TIMEOUT_MS / 1000} s or ${HEAP_MB} MB of memory`)),
    );
    // A child that has died takes no input, which `close` reports.
    child.stdin?.on("error", () => {}).end(bytes);
  };
  return inTurn(() => new Promise<string>(read));
}
