import { basename, dirname, relative, resolve, sep } from "node:path";
import { watch, type FSWatcher } from "chokidar";

/** Editors save in several steps, and formatters save again. */
const quietMs = 100;

/** Calls back after the code in the config's folder changes, or `.env` does. */
export async function watchProject(
  { configFile, dataDir }: { configFile: string | undefined; dataDir: string },
  onChange: () => void,
): Promise<FSWatcher> {
  const folder = resolve(dirname(configFile ?? "."));
  const watcher = watch([folder, "."], {
    ignoreInitial: true,
    ignored(path, stats) {
      const file = resolve(path);
      if (file === resolve(".") || file === resolve(".env")) return false;
      if (folder.startsWith(file + sep)) return false;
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
