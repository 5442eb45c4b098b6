import type { Environment } from "../../launcher/environment.ts";
import { startMissingServices } from "../../launcher/launch.ts";
import { readSettings } from "../../launcher/plan.ts";
import type { Ready } from "../../launcher/role-process.ts";
import { serve } from "../serve.ts";
import { prepareGeneration, type Generation } from "./generation-process.ts";
import { watchProject } from "./project-files.ts";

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
