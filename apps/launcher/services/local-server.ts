import type { ChildProcess } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { open, readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { SetupError } from "../../../shared/errors.ts";
import { ignoreMissing } from "../error-code.ts";
import { freePort, isFree } from "./ports.ts";
import { failureLine, isRunning } from "./processes.ts";
import { readState, writeState } from "./state-file.ts";

const startDeadlineMs = 120_000;
const stopDeadlineMs = 30_000;
const pollMs = 20;

const Access = z.object({ port: z.int(), password: z.string() });
export type Access = z.infer<typeof Access>;

/** A Postgres or Redis that runs as a child of this process. */
export interface LocalServer {
  url: string;
  /** Undefined while it is down. */
  readonly pid: number | undefined;
  /** Shuts it down cleanly. */
  stop(): Promise<void>;
  /** Ends it with SIGKILL, as a crash would. */
  kill(): Promise<void>;
  /** Starts it again on the same port and data, stopping it first if it is up. */
  restart(): Promise<void>;
}

export interface ServerOptions {
  /** Holds the server's data, password and log. */
  folder: string;
  /** The path of the server's program. Default: found on this machine, or installed. */
  program?: string | undefined;
  /** Keeps it out of reach of the terminal's Ctrl-C, so that it stays up while its users drain. */
  detached?: boolean;
}

/** What differs between Postgres and Redis. */
export interface ServerKind {
  name: string;
  folder: string;
  /** The server writes its pid on this file's first line, and deletes the file on a clean exit. */
  pidFile: string;
  stopSignal: NodeJS.Signals;
  /** A failure to start that passes by itself. */
  passingFailure?: RegExp;
  url(access: Access): string;
  /** `busy` is a server of this kind that is starting up or shutting down. */
  probe(access: Access): Promise<"ready" | "busy" | "absent">;
  spawn(access: Access, logFd: number): Promise<ChildProcess>;
}

export async function startServer(kind: ServerKind): Promise<LocalServer> {
  const accessFile = join(kind.folder, "access.json");
  const saved = await readState(accessFile, Access);
  if (saved) await stopLeftover(kind, saved);
  // The last port is kept if it can be, so that roles in other processes reconnect by themselves.
  const port = saved && (await isFree(saved.port)) ? saved.port : await freePort();
  const access = { port, password: saved?.password ?? randomBytes(24).toString("hex") };
  await writeState(accessFile, access);

  let child = await launch(kind, access);
  return {
    url: kind.url(access),
    get pid() {
      return hasExited(child) ? undefined : child.pid;
    },
    stop: () => end(child, kind.stopSignal),
    kill: () => end(child, "SIGKILL"),
    async restart() {
      await end(child, kind.stopSignal);
      child = await launch(kind, access);
    },
  };
}

/**
 * Stops the server that a killed launcher left running. Its pid may belong to some other program by now, so the process
 * is signalled only if the server also answers on its port.
 */
async function stopLeftover(kind: ServerKind, access: Access): Promise<void> {
  const readPid = async () => Number.parseInt((await readFile(kind.pidFile, "utf8").catch(ignoreMissing)) ?? "");
  const pid = await readPid();
  if (!(pid > 0 && isRunning(pid)) || (await kind.probe(access)) === "absent") return;

  process.kill(pid, kind.stopSignal);
  const deadline = Date.now() + stopDeadlineMs;
  while (isRunning(pid) && ((await readPid()) === pid || !(await isFree(access.port)))) {
    if (Date.now() > deadline)
      throw new SetupError(`The ${kind.name} of an earlier start will not stop. Run: kill -9 ${pid}`);
    await sleep(pollMs);
  }
}

async function launch(kind: ServerKind, access: Access): Promise<ChildProcess> {
  const logFile = join(kind.folder, "server.log");
  const deadline = Date.now() + startDeadlineMs;
  for (;;) {
    const log = await open(logFile, "w", 0o600);
    const child = await kind.spawn(access, log.fd).finally(() => log.close());
    const stopWithUs = () => child.kill(kind.stopSignal);
    process.once("exit", stopWithUs);
    child.once("exit", () => process.off("exit", stopWithUs));

    while (!hasExited(child) && Date.now() < deadline) {
      if ((await kind.probe(access)) === "ready") return child;
      await sleep(pollMs);
    }
    await end(child, "SIGKILL");
    const output = await readFile(logFile, "utf8");
    if (Date.now() >= deadline || !kind.passingFailure?.test(output)) {
      throw new SetupError(`${kind.name} did not start (${failureLine(output)}). See ${logFile}`);
    }
    await sleep(5 * pollMs);
  }
}

async function end(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (hasExited(child)) return;
  const exited = once(child, "exit");
  const lastResort = setTimeout(() => child.kill("SIGKILL"), stopDeadlineMs);
  child.kill(signal);
  await exited;
  clearTimeout(lastResort);
}

function hasExited(child: ChildProcess): boolean {
  return child.exitCode !== null || child.signalCode !== null;
}
