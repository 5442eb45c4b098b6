import { existsSync, readFileSync, statSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { parse } from "dotenv";

export type Environment = Record<string, string | undefined>;

/** Adds a `.env` file's values to the environment, where tools and libraries see them too. What is already set wins. */
export function loadEnvFile(file: string, environment: Environment): void {
  for (const [name, value] of Object.entries(readEnvFile(file))) if (value !== "") environment[name] ||= value;
}

/** A file that is missing has no values. */
export function readEnvFile(file: string): Record<string, string> {
  // A Python virtual environment is often a folder of this name.
  if (!existsSync(file) || statSync(file).isDirectory()) return {};
  // Decoded by its byte-order mark, since PowerShell writes UTF-16.
  return parse(legacyHookDecode(readFileSync(file)));
}
