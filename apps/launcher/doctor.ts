import { allVersions } from "../../shared/agents/index.ts";
import type { Environment } from "../../shared/settings/index.ts";
import { tryModels, type DoctorReport } from "../../workers/agent/doctor/try-models.ts";
import { readPlan } from "./plan.ts";

export type { Check, ModelReport } from "../../workers/agent/doctor/checks.ts";
export type { DoctorReport };

/** Tries the config's models. It needs no database, and a model that lacks its key does not stop the others' checks. */
export async function examineModels(environment: Environment): Promise<DoctorReport> {
  const { given, config } = await readPlan(environment, []);
  return tryModels(allVersions(config), given.model, given.embeddings);
}
