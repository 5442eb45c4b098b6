import { join } from "node:path";
import { inject } from "vitest";
import { runProgram } from "../support/processes.ts";
import { scratchFolder } from "../support/services.ts";

export const installed = (program: string) => join(import.meta.dirname, "node_modules", ".bin", program);

/** Runs an installed program to its end, with a home of its own. */
export async function runInstalled(program: string, args: string[]) {
  const cwd = await scratchFolder();
  return {
    cwd,
    ...(await runProgram(inject("interop").node, [installed(program), ...args], { cwd, env: { HOME: cwd } })),
  };
}
