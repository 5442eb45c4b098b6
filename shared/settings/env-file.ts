import { existsSync, readFileSync, statSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { parse } from "dotenv";

export type Environment = Record<string, string | undefined>;

/** Adds a `.env` file's values to the environment, where tools and libraries see them too. What is already set wins. */
export function loadEnvFile(file: string, environment: Environment): void {
  // A Python virtual environment is often a folder of this name.
  if (!existsSync(file) || statSync(file).isDirectory()) return;
  // Decoded by its byte-order mark, since PowerShell writes UTF-16.
  for (const [name, value] of Object.entries(parse(legacyHookDecode(readFileSync(file))))) {
    if (value !== "") environment[name] ||= value;
  }
}
