import { createClient, GatewayError, type Client, type TaskState } from "../../../sdk/client/index.ts";
import { readClientSettings } from "../../launcher/environment.ts";
import { note, printJson } from "./print.ts";

export const EXIT = { ok: 0, failed: 1, inputRequired: 2, unreachable: 3, timeout: 4 };

export const EXIT_CODES_HELP = `
Exit codes: 0 completed; 1 failed, rejected, canceled or refused; 2 waits for an
answer or an approval; 3 no gateway, or its database is away; 4 timed out.`;

export const BASIC_EXIT_CODES_HELP = "\nExit codes: 0 done; 1 refused; 3 no gateway, or its database is away.";

export function exitCodeOf(state: TaskState): number {
  if (state === "completed") return EXIT.ok;
  if (state === "input-required") return EXIT.inputRequired;
  return state === "submitted" || state === "working" ? EXIT.timeout : EXIT.failed;
}

/** Makes a commander action of a command that needs a gateway. The command may resolve with its exit code. */
export function withClient<Args extends unknown[]>(
  command: (client: Client, ...args: Args) => Promise<number | void>,
): (this: { opts(): { json?: boolean } }, ...args: Args) => Promise<void> {
  return async function (...args) {
    // A reader such as `head` may close the pipe once it has enough.
    process.stdout.on("error", (error: NodeJS.ErrnoException) =>
      process.exit(error.code === "EPIPE" ? EXIT.ok : EXIT.failed),
    );
    try {
      process.exitCode = (await command(createClient(readClientSettings(process.env)), ...args)) ?? EXIT.ok;
    } catch (error) {
      if (!(error instanceof GatewayError)) throw error;
      const { code, message, status } = error;
      if (this.opts().json) printJson({ error: { code, message } });
      const isGateway = status !== null && code !== "unexpected_reply";
      note(isGateway ? message : `${message}. Run \`taskfleet start\`, or set TASKFLEET_URL to a gateway's address.`);
      if (status === 401) note("This command sends the key or token that is in TASKFLEET_API_KEY.");
      process.exitCode = isGateway && status !== 503 ? EXIT.failed : EXIT.unreachable;
    }
  };
}
