import { fork } from "node:child_process";
import { join } from "node:path";
import { z } from "zod";
import { Variables, type Environment } from "../../shared/settings/index.ts";
import { packageRoot } from "./package-root.ts";

export const commandFile = join(packageRoot, "dist", "apps", "cli", "main.js");

/** What a serving command tells the process that forked it, once it is ready. */
export const Ready = z.object({
  gatewayUrl: z.string().optional(),
  toolsUrl: z.string().optional(),
  workerUrl: z.string().optional(),
});
export type Ready = z.infer<typeof Ready>;

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export interface RoleProcess extends Ready {
  pid: number;
  exited: Promise<Exit>;
  /** Its stdout and stderr so far. */
  output(this: void): string;
  /** Sends a signal that it should outlive, such as SIGSTOP or SIGCONT. */
  signal(signal: NodeJS.Signals): void;
  /** Sends a signal and waits for the exit. SIGTERM drains. */
  kill(signal: NodeJS.Signals): Promise<Exit>;
}

/** This process's environment without Taskfleet's settings, so that a child gets only those that it is given. */
export function neutralEnvironment(): Environment {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !(name in Variables.shape)));
}

/**
 * Runs a serving command, such as `["worker", "--concurrency", "1"]`, as a real process, and waits until it is ready.
 * It reads any `.env` in `cwd`. It does not outlive this process.
 */
export async function spawnRole(args: string[], options: { env: Environment; cwd: string }): Promise<RoleProcess> {
  const env = { ...neutralEnvironment(), ...options.env };
  const child = fork(commandFile, args, { cwd: options.cwd, env, execArgv: [], silent: true });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream?.setEncoding("utf8").on("data", (text) => (output += text));

  // A killed `start` would leave its Postgres and Redis running.
  const endWithUs = () => child.kill(args[0] === "start" ? "SIGTERM" : "SIGKILL");
  process.once("exit", endWithUs);
  const exited = new Promise<Exit>((resolve) => child.once("close", (code, signal) => resolve({ code, signal })));
  void exited.then(() => process.off("exit", endWithUs));

  const ready = await new Promise((resolve, reject) => {
    child.once("message", resolve).once("error", reject);
    void exited.then(() => reject(new Error(`taskfleet ${args.join(" ")} exited before it was ready:\n${output}`)));
  });
  return {
    ...Ready.parse(ready),
    pid: Number(child.pid),
    exited,
    output: () => output,
    signal: (signal) => void child.kill(signal),
    kill(signal) {
      child.kill(signal);
      return exited;
    },
  };
}
