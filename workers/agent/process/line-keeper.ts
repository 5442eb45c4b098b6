import type { Backend } from "../../../shared/backend.ts";
import type { Log } from "../../../shared/log.ts";
import { advanceLines } from "../../../shared/tasks/index.ts";

/**
 * Gives the way to move a tool's line on, as soon as a run has freed a place or joined the line. Requests that come
 * during a look share the next. Maintenance looks too, for the places that no run frees.
 */
export function lineKeeper(backend: Pick<Backend, "db" | "store">, log: Log): (tool: string) => void {
  const looking = new Map<string, { again: boolean }>();

  async function look(tool: string): Promise<void> {
    const state = { again: true };
    looking.set(tool, state);
    while (state.again) {
      state.again = false;
      await advanceLines(backend, tool).catch((error: unknown) =>
        log.debug({ err: error, tool }, "a tool's line is left to maintenance"),
      );
    }
    looking.delete(tool);
  }

  return (tool) => {
    const state = looking.get(tool);
    if (state) state.again = true;
    else void look(tool);
  };
}
