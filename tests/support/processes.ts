import { execFile } from "node:child_process";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { onTestFailed, onTestFinished } from "vitest";
import { commandFile, neutralEnvironment, spawnRole } from "../../apps/launcher/role-process.ts";
import type { Environment } from "../../shared/settings/index.ts";
import { scratchFolder, testEnvironment, type Services } from "./services.ts";

export interface CommandOptions {
  /** Without these, the command uses the local services of its data folder. */
  services?: Pick<Services, "databaseUrl" | "redisUrl">;
  /** The path of a config, which imports from "taskfleet" as a user's does. Default: the one in `cwd`, or the bundled. */
  config?: string;
  /** Added to `testEnvironment`. A worker needs `TASKFLEET_TOOLS_URL` to call tools. */
  env?: Environment;
  /** Default: an empty folder. */
  cwd?: string;
}

async function placeOf({ services, config, env, cwd }: CommandOptions) {
  const urls = { DATABASE_URL: services?.databaseUrl, REDIS_URL: services?.redisUrl };
  return {
    cwd: cwd ?? (await scratchFolder()),
    env: { ...testEnvironment, ...urls, TASKFLEET_CONFIG: config, ...env },
  };
}

/** A serving command as a real process, once it is ready. For `beforeAll`: the caller must kill it. */
export async function spawnProcess(args: string[], options: CommandOptions = {}) {
  return spawnRole(args, await placeOf(options));
}

/** The same, for one test: it ends with the test, and its output is shown if the test fails. */
export async function startProcess(args: string[], options: CommandOptions = {}) {
  const role = await spawnProcess(args, options);
  onTestFailed(() => console.error(`Output of taskfleet ${args.join(" ")} (${role.pid}):\n${role.output()}`));
  // A `start` is drained, so that it stops its Postgres and Redis.
  onTestFinished(async () => {
    await role.kill(args[0] === "start" ? "SIGTERM" : "SIGKILL");
  });
  return role;
}

/** Runs a command to its end. */
export async function runCommand(args: string[], options: CommandOptions = {}) {
  const { cwd, env } = await placeOf(options);
  return runProgram(process.execPath, [commandFile, ...args], { cwd, env });
}

export function runProgram(program: string, args: string[], options: { cwd: string; env?: Environment }) {
  const env = { ...neutralEnvironment(), ...options.env };
  return new Promise<{ code: number | null; stdout: string; stderr: string }>((resolve) => {
    const child = execFile(program, args, { cwd: options.cwd, env }, (_, stdout, stderr) =>
      resolve({ code: child.exitCode, stdout, stderr }),
    );
    child.stdin?.end();
  });
}

/** A new folder that holds these files. */
export async function projectFolder(files: Record<string, string | Buffer>): Promise<string> {
  const folder = await scratchFolder();
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), content);
  }
  return folder;
}
