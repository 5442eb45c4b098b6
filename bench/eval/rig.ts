import pLimit from "p-limit";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { startFleet, type TestFleet } from "../../apps/launcher/testing.ts";
import { bundledConfig } from "../../bundled/index.ts";
import type { Config } from "../../sdk/index.ts";

/** A small model can run on without end. */
export const MAX_TOKENS = 400;

export interface Rig {
  /** `offline`, or a model's name as in `TASKFLEET_MODEL`. */
  model: string;
  /** How many requests are in flight at once. */
  concurrency: number;
  /** Called with each row that went wrong. */
  miss(this: void, text: string, what: string): void;
}

export function bundledAgents() {
  return flattenConfig(bundledConfig).agents;
}

/** Runs `use` on a throw-away fleet whose agents all have the rig's model, at temperature 0. */
export async function withFleet<Result>(
  { model: name }: Rig,
  config: Config,
  use: (fleet: TestFleet) => Promise<Result>,
): Promise<Result> {
  const model = { name, temperature: 0, maxTokens: MAX_TOKENS };
  const fleet = await startFleet(config, { model, env: process.env });
  try {
    return await use(fleet);
  } finally {
    await fleet.stop();
  }
}

export function mapRows<Row, Result>(
  rows: Row[],
  concurrency: number,
  run: (row: Row, index: number) => Promise<Result>,
): Promise<Result[]> {
  const limit = pLimit(concurrency);
  return Promise.all(rows.map((row, index) => limit(run, row, index)));
}
