import { SetupError } from "../launcher/environment.ts";

/** A mistake in the set-up is told in its own words. Anything else is a bug, and keeps its stack. */
export async function exitOnFailure(command: () => Promise<void>): Promise<void> {
  try {
    await command();
  } catch (error) {
    console.error(error instanceof SetupError ? error.message : error);
    process.exit(1);
  }
}
