import { spawnRole, type RoleProcess } from "../launcher/role-process.ts";

/** One process of the fleet, which can be started again in the same place. */
export interface Replica {
  name: string;
  readonly process: RoleProcess;
  /** Resolves once it has exited. */
  stop(signal: "SIGKILL" | "SIGTERM"): Promise<void>;
  /** `env` is added to what it was first started with. */
  start(env?: Record<string, string>): Promise<void>;
}

const LOG_LINES_SHOWN = 10;

/** `report` is told of an exit that no fault asked for, and of a drain that does not end cleanly. */
export async function startReplica(
  name: string,
  args: string[],
  options: Parameters<typeof spawnRole>[1],
  report: (problem: string) => void,
): Promise<Replica> {
  let stopping: NodeJS.Signals | undefined;

  async function spawn(env: Record<string, string> = {}): Promise<RoleProcess> {
    const role = await spawnRole(args, { ...options, env: { ...options.env, ...env } });
    stopping = undefined;
    void role.exited.then(({ code, signal }) => {
      if (stopping === "SIGKILL" || (stopping === "SIGTERM" && code === 0)) return;
      const lastWords = role.output().trimEnd().split("\n").slice(-LOG_LINES_SHOWN).join("\n");
      report(`${name} exited with ${code ?? signal} ${stopping ? "on SIGTERM" : "by itself"}:\n${lastWords}`);
    });
    return role;
  }

  let current = await spawn();
  return {
    name,
    get process() {
      return current;
    },
    async stop(signal) {
      stopping = signal;
      await current.kill(signal);
    },
    async start(env) {
      current = await spawn(env);
    },
  };
}
