import { fork } from "node:child_process";
import { basename, dirname, extname, join, relative, resolve, sep } from "node:path";
import { watch, type FSWatcher } from "chokidar";
import { environmentFiles, type Environment } from "../../launcher/environment.ts";
import { startMissingServices } from "../../launcher/launch.ts";
import { readSettings } from "../../launcher/plan.ts";
import { Ready } from "../../launcher/role-process.ts";
import { serve } from "../serve.ts";
import type { StartOptions } from "./messages.ts";

/**
 * `start --watch`. This process holds the local services, and a child runs the roles. After an edit the old child
 * serves until a new one has loaded and migrated, so a broken edit changes nothing.
 * `shellEnvironment` lacks the values of `.env`, which each child reads afresh.
 */
export function watchCommand(shellEnvironment: Environment): Promise<never> {
  return serve(async () => {
    const given = readSettings(process.env);
    const local = await startMissingServices(given);
    let current: Generation | undefined;
    let last: Ready | undefined;

    async function load(): Promise<boolean> {
      const next = await prepareGeneration(shellEnvironment, { local, last });
      if (!next) return false;
      await current?.stop();
      current = next;
      const ready = await next.go();
      if (!ready) return false;
      last = ready;
      await local?.publish(ready.toolsUrl);
      return true;
    }

    let loading: Promise<unknown> = Promise.resolve();
    let isQueued = false;
    const watcher = await watchProject(given, () => {
      if (isQueued) return;
      isQueued = true;
      loading = loading.then(async () => {
        isQueued = false;
        if (!watcher.closed && !(await load())) console.error("That change was not loaded. Waiting for the next.");
      });
    });
    async function stop(): Promise<void> {
      await watcher.close();
      await loading;
      await current?.stop();
      await local?.stop();
    }

    if (await (loading = load())) return { ...last, stop };
    await stop();
    process.exit(1);
  });
}

interface Generation {
  /** Takes the ports and serves. Undefined if it failed, and has said why. */
  go(): Promise<Ready | undefined>;
  /** Drains it. */
  stop(): Promise<void>;
}

/** Loads the project's code as it is now, and migrates for it. Undefined if that failed, and it has said why. */
async function prepareGeneration(env: Environment, options: StartOptions): Promise<Generation | undefined> {
  const child = fork(new URL(`generation${extname(import.meta.url)}`, import.meta.url), { env });
  const exited = new Promise<undefined>((resolve) => child.once("exit", () => resolve(undefined)));
  const nextMessage = () => Promise.race([exited, new Promise((resolve) => child.once("message", resolve))]);
  const ask = (message: object | string) => {
    // A send fails only if the child has gone, which `exited` reports.
    child.send(message, () => {});
    return nextMessage();
  };

  if (!(await nextMessage()) || !(await ask(options))) return undefined;
  return {
    go: async () => Ready.optional().parse(await ask("go")),
    stop() {
      // Ctrl-C in a terminal signals the child too. A signal from here would be its second, and make it exit without
      // draining, so the channel is closed instead.
      if (child.connected) child.disconnect();
      return exited;
    },
  };
}

/** Editors save in several steps, and formatters save again. */
const quietMs = 100;

/** Calls back after the code in the config's folder changes, or a file that the environment comes from. */
async function watchProject(
  { configFile, dataDir }: { configFile: string | undefined; dataDir: string },
  onChange: () => void,
): Promise<FSWatcher> {
  const folder = resolve(dirname(configFile ?? "."));
  const settings = environmentFiles(process.env);
  const watcher = watch([folder, ".", ...settings.map((file) => dirname(file))], {
    ignoreInitial: true,
    ignored(path, stats) {
      const file = resolve(path);
      if ([folder, ...settings].some((wanted) => wanted === file || wanted.startsWith(join(file, sep)))) return false;
      const isHidden = relative(folder, file)
        .split(sep)
        .some((name) => name.startsWith(".") || name === "node_modules");
      return isHidden || file === dataDir || (stats?.isFile() === true && !/\.[cm]?[jt]sx?$/.test(basename(file)));
    },
  });
  let timer: NodeJS.Timeout | undefined;
  watcher.on("all", (event) => {
    if (event.endsWith("Dir")) return;
    clearTimeout(timer);
    timer = setTimeout(onChange, quietMs);
  });
  watcher.on("error", (error) => console.error(`Some changes will be missed: ${String(error)}`));
  await new Promise<void>((ready) => watcher.once("ready", ready));
  return watcher;
}
