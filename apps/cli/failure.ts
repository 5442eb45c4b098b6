import { SetupError } from "../launcher/environment.ts";
import { printJson } from "./client/print.ts";

/** A mistake in the set-up is told in its own words. Anything else is a bug, and keeps its stack. */
export async function exitOnFailure(command: () => Promise<void>): Promise<void> {
  try {
    await command();
  } catch (error) {
    console.error(error instanceof SetupError ? error.message : error);
    if (error instanceof SetupError && process.argv.includes("--json")) {
      printJson({ error: { code: "setup", message: error.message } });
    }
    process.exit(1);
  }
}
