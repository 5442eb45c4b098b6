import { existsSync } from "node:fs";
import { readdir, realpath, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { SetupError } from "../../../shared/errors.ts";
import { ignoreMissing } from "../error-code.ts";
import { packageRoot } from "../package-root.ts";
import { tryLock } from "./folder-lock.ts";
import { failureLine, isRoot, postgresAccount, runProgram } from "./processes.ts";

const oldestPostgres = 15;
const oldestRedis = 7;

/** Where programs are looked for, and where missing ones are installed. */
interface Machine {
  folders: string[];
  cacheDir: string;
}

export interface Search {
  /** Is told when an install begins. */
  report?(this: void, line: string): void;
  machine?: Machine;
}

/** The path of `postgres`, which has `initdb` beside it. Data can be read only by the `major` version that wrote it. */
export function postgresProgram(major: number | undefined, search: Search = {}): Promise<string> {
  return findOrInstall((folders) => findPostgres(folders, major), major, search);
}

export function redisProgram(search: Search = {}): Promise<string> {
  return findOrInstall(findRedis, undefined, search);
}

async function findOrInstall(
  find: (folders: string[]) => Promise<string | undefined>,
  postgresMajor: number | undefined,
  search: Search,
): Promise<string> {
  const machine = search.machine ?? (await thisMachine());
  // Our own install comes first, because its Postgres has pgvector.
  const look = async () => find([...(await installedFolders(machine.cacheDir)), ...machine.folders]);
  const found = await look();
  if (found) return found;

  await installServices(machine, postgresMajor, search.report ?? console.error);
  const installed = await look();
  if (installed) return installed;
  throw new SetupError(`The servers installed in ${machine.cacheDir} do not run. Delete that folder and start again.`);
}

async function findPostgres(folders: string[], wanted: number | undefined): Promise<string | undefined> {
  const account = await postgresAccount();
  for (const candidate of programsNamed("postgres", folders)) {
    const program = await realpath(candidate);
    if (!existsSync(join(dirname(program), "initdb"))) continue;
    // Asked under the account that will run it, so a copy inside root's home is passed over.
    const { output } = await runProgram(program, ["--version"], { ...account, cwd: "/" });
    const major = Number(/\(PostgreSQL\) (\d+)/.exec(output)?.[1]);
    if (wanted === undefined ? major >= oldestPostgres : major === wanted) return program;
  }
  return undefined;
}

async function findRedis(folders: string[]): Promise<string | undefined> {
  for (const program of programsNamed("redis-server", folders)) {
    const { output } = await runProgram(program, ["--version"]);
    if (Number(/ v=(\d+)/.exec(output)?.[1]) >= oldestRedis) return program;
  }
  return undefined;
}

function programsNamed(name: string, folders: string[]): string[] {
  return folders.map((folder) => join(folder, name)).filter((program) => existsSync(program));
}

async function thisMachine(): Promise<Machine> {
  const path = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  // Debian, Red Hat, Homebrew and Postgres.app keep the server off the PATH, in a folder for each version.
  const packaged = await Promise.all([
    versionFolders("/usr/lib/postgresql", /^\d+$/),
    versionFolders("/usr", /^pgsql-\d+$/),
    versionFolders("/opt/homebrew/opt", /^postgresql@\d+$/),
    versionFolders("/usr/local/opt", /^postgresql@\d+$/),
    versionFolders("/Applications/Postgres.app/Contents/Versions", /^\d+$/),
  ]);
  // Root's home may be closed to the account that runs Postgres.
  const caches = isRoot() ? "/var/cache" : process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
  return { folders: [...path, ...packaged.flat()], cacheDir: join(caches, "taskfleet") };
}

async function versionFolders(parent: string, pattern: RegExp): Promise<string[]> {
  const names = existsSync(parent) ? await readdir(parent) : [];
  return names
    .filter((name) => pattern.test(name))
    .toSorted((a, b) => b.localeCompare(a, "en", { numeric: true }))
    .map((name) => join(parent, name, "bin"));
}

/** Written last, so that an install that was cut off is done again. */
const completeMark = "taskfleet-complete";
const composeFile = join(packageRoot, "infra", "compose.services.yaml");

async function installedFolders(cacheDir: string): Promise<string[]> {
  const names = (await readdir(cacheDir).catch(ignoreMissing)) ?? [];
  return names
    .toSorted()
    .filter((name) => existsSync(join(cacheDir, name, completeMark)))
    .map((name) => join(cacheDir, name, "bin"));
}

/** Installs Postgres, pgvector and Redis from conda-forge into the cache, once for all of this user's projects. */
async function installServices(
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
