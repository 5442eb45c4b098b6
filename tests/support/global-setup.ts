import { execFileSync } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { startPostgres } from "../../apps/launcher/services/postgres.ts";
import { redisProgram } from "../../apps/launcher/services/programs.ts";
import { dockerAnswers, startPostgresContainer } from "./containers.ts";

declare module "vitest" {
  interface ProvidedContext {
    /** `redisProgram` is null when the servers run in containers. `folder` is deleted after the run. */
    run: { postgresUrl: string; redisProgram: string | null; folder: string };
  }
}

/** Builds dist/, which spawned roles run from, and starts the one Postgres that all test files share. */
export default async function setUp(project: TestProject) {
  const build = () => void execFileSync(process.execPath, ["scripts/set-up.js"], { stdio: "inherit" });
  build();
  project.onTestsRerun(build);

  const folder = await mkdtemp(join(tmpdir(), "taskfleet-tests-"));
  const redis = (await dockerAnswers()) ? null : await redisProgram();
  const postgres = await (redis ? startPostgres({ folder: join(folder, "postgres") }) : startPostgresContainer());
  project.provide("run", { postgresUrl: postgres.url, redisProgram: redis, folder });

  return async () => {
    await postgres.stop();
    await rm(folder, { recursive: true, force: true });
  };
}
