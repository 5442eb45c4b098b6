import { fork } from "node:child_process";
import { extname } from "node:path";
import type { Environment } from "../../launcher/environment.ts";
import { Ready } from "../../launcher/role-process.ts";
import type { Briefing } from "./messages.ts";

export interface Generation {
  /** Takes the ports and serves. Undefined if it failed, and has said why. */
  go(): Promise<Ready | undefined>;
  /** Drains it. */
  stop(): Promise<void>;
}

/** Loads the project's code as it is now, and migrates for it. Undefined if that failed, and it has said why. */
export async function prepareGeneration(env: Environment, briefing: Briefing): Promise<Generation | undefined> {
  const child = fork(new URL(`generation${extname(import.meta.url)}`, import.meta.url), { env });
  const exited = new Promise<undefined>((resolve) => child.once("exit", () => resolve(undefined)));
  const nextMessage = () => Promise.race([exited, new Promise((resolve) => child.once("message", resolve))]);
  const ask = (message: object | string) => {
    // A send fails only if the child has gone, which `exited` reports.
    child.send(message, () => {});
    return nextMessage();
  };

  if (!(await nextMessage()) || !(await ask(briefing))) return undefined;
  return {
    go: async () => Ready.optional().parse(await ask("go")),
    stop() {
      // Not a signal, which after the terminal's own Ctrl-C would be the second.
      if (child.connected) child.disconnect();
      return exited;
    },
  };
}
