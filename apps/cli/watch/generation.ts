// One version of the project's code, in a process of its own, because Node cannot unload a module.
import { once } from "node:events";
import { loadEnvironment } from "../../launcher/environment.ts";
import { planRoles, prepareLocalDatabase, startEveryRole } from "../../launcher/launch.ts";
import { exitOnFailure } from "../failure.ts";
import { serve } from "../serve.ts";
import { banner } from "../server-commands.ts";
import { StartOptions } from "./messages.ts";

async function tellSupervisor(message: string): Promise<unknown> {
  process.send?.(message);
  return (await once(process, "message"))[0];
}

const portOf = (url: string | undefined) => (url ? Number(new URL(url).port) : 0);

await exitOnFailure(() =>
  serve(async () => {
    loadEnvironment(process.env);
    const plan = await planRoles(process.env);
    const { local, last } = StartOptions.parse(await tellSupervisor("loaded"));
    plan.given.port ||= portOf(last?.gatewayUrl);
    plan.given.toolsPort ||= portOf(last?.toolsUrl);
    await prepareLocalDatabase(plan, local);
    await tellSupervisor("prepared");

    const roles = await startEveryRole(plan, local);
    console.log(last ? `Reloaded at ${roles.gatewayUrl}` : banner(plan, roles));
    return roles;
  }),
);
