import { spawn, type SpawnOptions } from "node:child_process";
import { once } from "node:events";
import { SetupError } from "../../../shared/errors.ts";
import { hasCode } from "../error-code.ts";

export function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return hasCode(error, "EPERM");
  }
}

/** Runs a program to its end. One that cannot be started counts as failed, with the reason as its output. */
export async function runProgram(
  program: string,
  args: string[],
  options: SpawnOptions = {},
): Promise<{ ok: boolean; output: string }> {
  let output = "";
  try {
    const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
    for (const stream of [child.stdout, child.stderr])
      stream?.setEncoding("utf8").on("data", (text) => (output += text));
    await once(child, "close");
    return { ok: child.exitCode === 0, output };
  } catch (error) {
    return { ok: false, output: String(error) };
  }
}

/** The line of a program's output that best says why it failed. */
export function failureLine(output: string): string {
  const lines = output.split("\n").filter((line) => line.trim() !== "");
  return (lines.findLast((line) => /fatal|error|critical|fail/i.test(line)) ?? lines.at(-1) ?? "no output").trim();
}

export interface Account {
  uid: number;
  gid: number;
}

export const isRoot = () => process.getuid?.() === 0;

/** Postgres refuses to run as root, so root runs it under another account. Anyone else runs it as themselves. */
export async function postgresAccount(): Promise<Account | undefined> {
  if (!isRoot()) return undefined;
  for (const name of ["postgres", "nobody"]) {
    const [uid, gid] = await Promise.all([runProgram("id", ["-u", name]), runProgram("id", ["-g", name])]);
    if (uid.ok && gid.ok) return { uid: Number(uid.output), gid: Number(gid.output) };
  }
  throw new SetupError("Postgres cannot run as root, and there is no other account for it. Run: useradd -r postgres");
}
