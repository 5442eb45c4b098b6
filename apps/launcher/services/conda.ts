import { existsSync } from "node:fs";
import { readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { SetupError } from "../../../shared/errors.ts";
import { ignoreMissing } from "../error-code.ts";
import { packageRoot } from "../package-root.ts";
import { tryLock } from "./folder-lock.ts";
import { isRoot } from "./postgres-account.ts";
import { failureLine, runProgram } from "./processes.ts";
import type { Machine } from "./programs.ts";

/** Written last, so that an install that was cut off is done again. */
const completeMark = "taskfleet-complete";
const composeFile = join(packageRoot, "infra", "compose.services.yaml");

export async function installedFolders(cacheDir: string): Promise<string[]> {
  const names = (await readdir(cacheDir).catch(ignoreMissing)) ?? [];
  return names
    .toSorted()
    .filter((name) => existsSync(join(cacheDir, name, completeMark)))
    .map((name) => join(cacheDir, name, "bin"));
}

/** Installs Postgres, pgvector and Redis from conda-forge into the cache, once for all of this user's projects. */
export async function installServices(
  { folders, cacheDir }: Machine,
  postgresMajor: number | undefined,
  report: (line: string) => void,
): Promise<void> {
  const installer = ["micromamba", "mamba", "conda"]
    .flatMap((name) => folders.map((folder) => join(folder, name)))
    .find((program) => existsSync(program));
  if (!installer) throw new SetupError(installAdvice(folders, postgresMajor));

  const prefix = join(cacheDir, postgresMajor ? `services-postgres-${postgresMajor}` : "services");
  report(`Installing Postgres and Redis from conda-forge into ${prefix} (needed once)...`);
  let lock;
  while ("heldBy" in (lock = await tryLock(join(cacheDir, "lock")))) await sleep(250);
  try {
    if (existsSync(join(prefix, completeMark))) return;
    await rm(prefix, { recursive: true, force: true });
    const packages = [postgresMajor ? `postgresql=${postgresMajor}` : "postgresql>=15", "pgvector", "redis-server>=7"];
    const args = ["create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge"];
    const { ok, output } = await runProgram(installer, [...args, ...packages]);
    if (!ok)
      throw new SetupError(`${installer} failed (${failureLine(output)}). ${installAdvice(folders, postgresMajor)}`);
    // Whatever root's umask is, the account that runs Postgres must be able to read it.
    if (isRoot()) await runProgram("chmod", ["-R", "a+rX", cacheDir]);
    await writeFile(join(prefix, completeMark), "");
  } finally {
    lock.release();
  }
}

function installAdvice(folders: string[], major: number | undefined): string {
  const commands = {
    "apt-get": `sudo apt-get install postgresql${major ? `-${major}` : ""} redis-server`,
    dnf: `sudo dnf install postgresql${major ?? ""}-server redis`,
    apk: `sudo apk add postgresql${major ?? ""} redis`,
    pacman: "sudo pacman -S postgresql valkey",
    brew: `brew install postgresql@${major ?? 18} redis`,
  };
  const known = Object.entries(commands).find(([name]) => folders.some((folder) => existsSync(join(folder, name))));
  const elsewhere = process.platform === "win32" ? "wsl --install, and start inside WSL" : commands.brew;
  const postgres = major ? `Postgres ${major}, which wrote the data,` : "Postgres 15+";
  return (
    `Local services need ${postgres} and Redis 7+. Run: ${known?.[1] ?? elsewhere}\n` +
    `Or run them in Docker, and set the two URLs that the file gives: docker compose -f ${composeFile} up -d`
  );
}
