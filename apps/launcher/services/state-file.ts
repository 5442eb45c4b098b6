import { readFile, rename, writeFile } from "node:fs/promises";
import type { z } from "zod";
import { SetupError } from "../../../shared/errors.ts";
import { ignoreMissing } from "../error-code.ts";

export async function readState<State>(file: string, schema: z.ZodType<State>): Promise<State | undefined> {
  const text = await readFile(file, "utf8").catch(ignoreMissing);
  if (text === undefined) return undefined;
  try {
    return schema.parse(JSON.parse(text));
  } catch (cause) {
    throw new SetupError(`${file} is damaged. Restore it, or delete its folder to start afresh.`, { cause });
  }
}

/** State holds passwords, so only its owner can read it; and it appears whole or not at all. */
export async function writeState(file: string, state: object): Promise<void> {
  await writeFile(`${file}.new`, JSON.stringify(state), { mode: 0o600, flush: true });
  await rename(`${file}.new`, file);
}
