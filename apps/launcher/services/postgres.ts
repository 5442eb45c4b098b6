import { spawn, type SpawnOptions } from "node:child_process";
import { existsSync } from "node:fs";
import { chmod, chown, mkdir, open, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import pg from "pg";
import { SetupError } from "../../../shared/errors.ts";
import { hasCode, ignoreMissing } from "../error-code.ts";
import { startServer, type Access, type LocalServer, type ServerOptions } from "./local-server.ts";
import { loopback } from "./ports.ts";
import { failureLine, postgresAccount, runProgram, type Account } from "./processes.ts";
import { postgresProgram } from "./programs.ts";

const user = "taskfleet";
const cannotConnectNow = "57P03";

/** The major version that wrote the data in this folder, which no other can read. */
export async function dataVersion(folder: string): Promise<number | undefined> {
  const version = await readFile(join(folder, "data", "PG_VERSION"), "utf8").catch(ignoreMissing);
  return version === undefined ? undefined : Number.parseInt(version);
}

export async function startPostgres({ folder, program, detached }: ServerOptions): Promise<LocalServer> {
  const postgres = program ?? (await postgresProgram(await dataVersion(folder)));
  const data = resolve(folder, "data");
  const account = await postgresAccount();
  await mkdir(folder, { recursive: true, mode: 0o700 });
  return startServer({
    name: "Postgres",
    folder,
    pidFile: join(data, "postmaster.pid"),
    stopSignal: "SIGINT", // SIGTERM would wait for every client to leave.
    // After a SIGKILL, the old server's backends take a moment to notice.
    passingFailure: /pre-existing shared memory block/,
    url,
    probe,
    async spawn({ port, password }, logFd) {
      if (!existsSync(data)) await initialise(join(dirname(postgres), "initdb"), data, password, account);
      await handOver(data, account);
      const settings = [
        `listen_addresses=${loopback}`,
        `port=${port}`,
        "unix_socket_directories=",
        "max_connections=300",
      ];
      const args = settings.flatMap((setting) => ["-c", setting]);
      return withAccessTo(data, account, logFd, (path, options) =>
        spawn(postgres, ["-D", path, ...args], { ...options, detached }),
      );
    },
  });
}

/** Builds the cluster aside and then moves it into place, so that an interrupted first start leaves nothing half made. */
async function initialise(initdb: string, data: string, password: string, account: Account | undefined): Promise<void> {
  const draft = `${data}.new`;
  await rm(draft, { recursive: true, force: true });
  await mkdir(draft);
  await writeFile(join(draft, "password"), password, { mode: 0o600 });
  if (account) await chown(join(draft, "password"), account.uid, account.gid);
  await handOver(draft, account);

  const locale = process.platform === "linux" ? "C.UTF-8" : "en_US.UTF-8";
  const args = [`--username=${user}`, "--auth=scram-sha-256", "--encoding=UTF8", `--locale=${locale}`];
  const { ok, output } = await withAccessTo(draft, account, "pipe", (path, options) =>
    runProgram(initdb, [...args, `--pwfile=${path}/password`, "-D", `${path}/data`], options),
  );
  if (!ok)
    throw new SetupError(`Postgres could not create ${data} (${failureLine(output)}). Try another TASKFLEET_DATA_DIR.`);
  await rename(join(draft, "data"), data);
  await rm(draft, { recursive: true });
}

/** Postgres insists on a private folder of its own, which a copied or restored one may not be. */
async function handOver(folder: string, account: Account | undefined): Promise<void> {
  await chmod(folder, 0o700);
  if (account && (await stat(folder)).uid !== account.uid) {
    await runProgram("chown", ["-R", `${account.uid}:${account.gid}`, folder]);
  }
}

/**
 * The account that runs Postgres for root may be unable to walk down to the folder, as under a 0700 home. So it
 * inherits the folder already open, and names it through /proc; no permission on the way has to be loosened.
 */
async function withAccessTo<Result>(
  folder: string,
  account: Account | undefined,
  output: number | "pipe",
  run: (path: string, options: SpawnOptions) => Result | Promise<Result>,
): Promise<Result> {
  // On macOS, Postgres will not start without a valid LC_ALL.
  const options = { ...account, cwd: "/", env: { ...process.env, LC_ALL: "C" } };
  if (!account || process.platform !== "linux") return run(folder, { ...options, stdio: ["ignore", output, output] });
  const handle = await open(folder);
  try {
    return await run("/proc/self/fd/3", { ...options, stdio: ["ignore", output, output, handle.fd] });
  } finally {
    await handle.close();
  }
}

function url({ port, password }: Access): string {
  return `postgres://${user}:${password}@${loopback}:${port}/postgres`;
}

async function probe(access: Access) {
  const client = new pg.Client({ connectionString: url(access), connectionTimeoutMillis: 5000 });
  try {
    await client.connect();
    return "ready";
  } catch (error) {
    return hasCode(error, cannotConnectNow) ? "busy" : "absent";
  } finally {
    await client.end();
  }
}
