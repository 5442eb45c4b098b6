import { existsSync } from "node:fs";
import { readdir, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { installedFolders, installServices } from "./conda.ts";
import { isRoot, postgresAccount } from "./postgres-account.ts";
import { runProgram } from "./processes.ts";
import { SetupError } from "../../../shared/errors.ts";

const oldestPostgres = 15;
const oldestRedis = 7;

/** Where programs are looked for, and where missing ones are installed. */
export interface Machine {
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

export async function thisMachine(): Promise<Machine> {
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
