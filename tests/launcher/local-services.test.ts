import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmod, mkdir, readFile, stat, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { Redis } from "ioredis";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import {
  joinLocalServices,
  joinOrStartLocalServices,
  startLocalServices,
} from "../../apps/launcher/services/local-services.ts";
import { isListening } from "../../apps/launcher/services/ports.ts";
import { postgresProgram, redisProgram } from "../../apps/launcher/services/programs.ts";
import { queryOnce, scratchFolder } from "../support/services.ts";

const portOf = (url) => Number(new URL(url).port);

describe("on one data folder, inside a 0700 home", () => {
  let home, dataDir, services;
  beforeAll(async () => {
    home = await scratchFolder();
    await chmod(home, 0o700);
    dataDir = join(home, "my project", ".taskfleet");
    services = await startLocalServices({ dataDir });
    await queryOnce(services.databaseUrl, "create table kept as select 'yes' as answer");
  });
  afterAll(() => services.stop());
  const kept = async () => (await queryOnce(services.databaseUrl, "select answer from kept"))[0].answer;

  test("the servers are durable, on loopback, and keep their data in the folder", async () => {
    const [postgres] = await queryOnce(
      services.databaseUrl,
      `select current_setting('listen_addresses') as host, current_setting('fsync') as fsync,
              current_setting('synchronous_commit') as commit`,
    );
    const redis = new Redis(services.redisUrl);
    onTestFinished(() => redis.disconnect());

    expect(postgres).toEqual({ host: "127.0.0.1", fsync: "on", commit: "on" });
    expect(await redis.config("GET", "bind")).toEqual(["bind", "127.0.0.1"]);
    expect(await redis.config("GET", "dir")).toEqual(["dir", expect.stringContaining(join(".taskfleet", "redis"))]);
    expect((await stat(join(dataDir, "postgres", "data", "PG_VERSION"))).isFile()).toBe(true);
    expect((await stat(home)).mode & 0o777).toBe(0o700);
  });

  test("each server needs its generated password, which only the owner can read", async () => {
    const withPassword = (url, password) => Object.assign(new URL(url), { password }).href;
    const redis = new Redis(withPassword(services.redisUrl, ""), { enableReadyCheck: false }).on("error", () => {});
    onTestFinished(() => redis.disconnect());

    await expect(queryOnce(withPassword(services.databaseUrl, "guess"), "select 1")).rejects.toThrow("password");
    await expect(redis.get("key")).rejects.toThrow("NOAUTH");
    expect((await stat(join(dataDir, "postgres", "access.json"))).mode & 0o777).toBe(0o600);
  });

  test("a second launcher is refused, but can join", async () => {
    await expect(startLocalServices({ dataDir })).rejects.toThrow(
      `already running on ${dataDir} (process ${process.pid})`,
    );

    const joining = joinLocalServices(dataDir);
    await services.publish("http://127.0.0.1:1/mcp");
    const { databaseUrl, redisUrl, toolsToken } = services;
    expect(await joining).toMatchObject({ databaseUrl, redisUrl, toolsToken, toolsUrl: "http://127.0.0.1:1/mcp" });
  });

  test("a stop ends both servers, and the next start has the same data, addresses and token", async () => {
    const { databaseUrl, redisUrl, toolsToken } = services;
    await services.stop();
    expect([await isListening(portOf(databaseUrl)), await isListening(portOf(redisUrl))]).toEqual([false, false]);
    expect(await joinLocalServices(dataDir)).toBeUndefined();

    services = await startLocalServices({ dataDir });
    expect(services).toMatchObject({ databaseUrl, redisUrl, toolsToken });
    expect(await kept()).toBe("yes");
  });

  test("servers left by a killed launcher are taken over", async () => {
    const { databaseUrl, redisUrl } = services;
    await services.stop();
    const module = pathToFileURL("dist/apps/launcher/services/local-services.js").href;
    const script = `const { startLocalServices } = await import(process.argv[1]);
      await startLocalServices({ dataDir: process.argv[2], detached: true }); console.log("up");`;
    const launcher = spawn(process.execPath, ["--input-type=module", "-e", script, module, dataDir]);
    await once(launcher.stdout, "data");
    launcher.kill("SIGKILL");
    await once(launcher, "exit");
    expect([await isListening(portOf(databaseUrl)), await isListening(portOf(redisUrl))]).toEqual([true, true]);

    services = await startLocalServices({ dataDir });
    expect(await kept()).toBe("yes");
    await services.stop();
    expect([await isListening(portOf(databaseUrl)), await isListening(portOf(redisUrl))]).toEqual([false, false]);
  });

  test("data is opened only by the Postgres major version that wrote it", async () => {
    await services.stop();
    await writeFile(join(dataDir, "postgres", "data", "PG_VERSION"), "99\n");
    const folders = [dirname(await redisProgram()), dirname(await postgresProgram(undefined))];
    const bin = await scratchFolder();
    await symlink(join(folders[0]!, "redis-server"), join(bin, "redis-server"));
    await symlink(join(folders[1]!, "postgres"), join(bin, "postgres"));

    const machine = { folders: [bin], cacheDir: await scratchFolder() };
    await expect(startLocalServices({ dataDir, machine })).rejects.toThrow("Postgres 99, which wrote the data");
    expect(await isListening(portOf(services.redisUrl))).toBe(false);
  });
});

describe("on a machine with no servers", () => {
  async function machineWith(programs) {
    const folder = await scratchFolder();
    await mkdir(join(folder, "bin"));
    for (const [name, script] of Object.entries<string>(programs))
      await writeFile(join(folder, "bin", name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
    return { folders: [join(folder, "bin")], cacheDir: join(folder, "cache") };
  }

  test("with no conda, it gives this system's install line and the compose command", async () => {
    const machine = await machineWith({ "apt-get": "" });

    await expect(redisProgram({ machine })).rejects.toThrow(
      /Run: sudo apt-get install postgresql redis-server\n.*docker compose -f .*compose\.services\.yaml up -d$/,
    );
  });

  test.for(["micromamba", "mamba", "conda"])("%s installs both servers and pgvector, once", async (installer) => {
    // The packaging suite runs the real installer.
    const machine = await machineWith({
      [installer]: `echo "$@" >> "$0.log"; mkdir -p "$5/bin"; ln -s '${await redisProgram()}' "$5/bin/redis-server"`,
    });
    const search = { machine, report() {} };
    const found = await Promise.all([redisProgram(search), redisProgram(search)]);

    expect(found).toEqual(Array(2).fill(join(machine.cacheDir, "services", "bin", "redis-server")));
    expect(await readFile(join(machine.folders[0]!, `${installer}.log`), "utf8")).toMatch(
      /^create .* -c conda-forge postgresql>=15 pgvector redis-server>=7\n$/,
    );
  });

  test("a failed install says why", async () => {
    const machine = await machineWith({ conda: "echo 'error: no route to the channel'; exit 1" });

    await expect(redisProgram({ machine, report() {} })).rejects.toThrow("failed (error: no route to the channel)");
  });
});

test("of two commands that find a folder free at once, one starts its services and the other joins", async () => {
  const dataDir = await scratchFolder();
  const both = await Promise.all(
    [1, 2].map(async () => {
      const services = await joinOrStartLocalServices({ dataDir });
      onTestFinished(() => services.own?.stop());
      await services.own?.publish(undefined);
      return services;
    }),
  );
  expect(both.filter(({ own }) => own)).toHaveLength(1);
  expect(both[0].databaseUrl).toBe(both[1].databaseUrl);
});
