import { setImmediate } from "node:timers/promises";
import { owning, type StrayOwner } from "../../shared/strays.ts";
import type { Call, ToolHost } from "./call.ts";

/** Boxed, because code can throw `undefined`. */
export interface Stray {
  error: unknown;
}

/** The errors that one piece of a tool's code leaves where no `catch` can get them. */
export interface Strays {
  run<Result>(code: () => Result): Result;
  /** The first that still has no handler. */
  first(): Stray | undefined;
  /** The same, once Node has reported what the code's last step left behind. Later ones are only logged. */
  end(): Promise<Stray | undefined>;
}

/** `onException` hears of an exception at once. A rejection is no fault until the end, since the code may yet await it. */
export function watchStrays(host: ToolHost, call: Call, onException?: (error: unknown) => void): Strays {
  const strays = new Set<Stray>();
  let ended = false;
  const log = ({ error }: Stray): void => logThrown(host, call, error, "nothing caught an error of a tool");
  const add = (stray: Stray): Stray => (ended ? log(stray) : strays.add(stray), stray);
  const owner: StrayOwner = {
    threw(error) {
      add({ error });
      if (!ended) onException?.(error);
    },
    rejected(error) {
      const stray = add({ error });
      return () => strays.delete(stray);
    },
  };
  const first = (): Stray | undefined => strays.values().next().value;
  return {
    run: (code) => owning(owner, code),
    first,
    async end() {
      await setImmediate();
      if (!ended) strays.forEach(log);
      ended = true;
      return first();
    },
  };
}

export function logThrown({ log }: ToolHost, { tool, run }: Call, err: unknown, message: string): void {
  log.warn({ err, tool: tool.name, traceId: run?.traceId, taskId: run?.task.id }, message);
}
