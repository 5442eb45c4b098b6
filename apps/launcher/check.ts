import { allVersions } from "../../shared/agents/index.ts";
import { createLog } from "../../shared/log.ts";
import type { Environment } from "../../shared/settings/index.ts";
import { checkTasks, type CheckReport } from "../../workers/agent/replay/check-tasks.ts";
import { withDatabase } from "./launch.ts";
import { readPlan } from "./plan.ts";

export type { CheckReport, Finding } from "../../workers/agent/replay/check-tasks.ts";

/** Tries the fleet's open tasks on the config's agents. It needs the database alone, and no model's key. */
export async function checkDeploy(environment: Environment): Promise<CheckReport> {
  const { given: settings, config } = await readPlan(environment, []);
  const surroundings = { settings, log: createLog("silent"), build: settings.buildId ?? config.build };
  return withDatabase(environment, (db) => checkTasks(allVersions(config), { ...surroundings, db }));
}
