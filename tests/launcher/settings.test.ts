import { readFileSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { loadEnvFile, readSettings, Variables } from "../../shared/settings/index.ts";
import { projectFolder } from "../support/processes.ts";

test("the defaults need no setting", () => {
  expect(readSettings({})).toMatchObject({
    databaseUrl: undefined,
    redisUrl: undefined,
    host: "127.0.0.1",
    port: 8000,
    toolsPort: 8003,
    leaseMs: 10_000,
    toolTimeoutMs: 30_000,
    dataDir: join(process.cwd(), ".taskfleet"),
    model: { name: "offline", timeoutMs: 60_000 },
  });
});

test("an OpenAI key changes the default model, but not a chosen one", () => {
  expect(readSettings({ OPENAI_API_KEY: "k" }).model.name).toBe("openai:gpt-4o-mini");
  expect(readSettings({ OPENAI_API_KEY: "k", TASKFLEET_MODEL: "offline" }).model.name).toBe("offline");
});

test("values as people type them give the same settings as clean ones", () => {
  const typed = {
    PORT: ' "9000" ',
    HOST: "LocalHost",
    REDIS_URL: "",
    TASKFLEET_MODEL: "OpenAI: Qwen3:8B",
    TASKFLEET_PUBLIC_URL: "https://agents.example.com/",
    TASKFLEET_TIMEZONE: "asia/shanghai",
    TASKFLEET_LOG_LEVEL: "DEBUG",
  };
  const clean = {
    PORT: "9000",
    HOST: "localhost",
    TASKFLEET_MODEL: "openai:Qwen3:8B",
    TASKFLEET_PUBLIC_URL: "https://agents.example.com",
    TASKFLEET_TIMEZONE: "Asia/Shanghai",
    TASKFLEET_LOG_LEVEL: "debug",
  };
  expect(readSettings(typed)).toEqual(readSettings(clean));
});

test.for([
  ["PORT", "80a", "a port from 1 to 65535"],
  ["PORT", "70000", "a port from 1 to 65535"],
  ["HOST", "0.0.0.0", "a loopback address"],
  ["HOST", "127.0.0.1.example.com", "a loopback address"],
  ["TASKFLEET_LEASE_MS", "10s", "a whole number of milliseconds"],
  ["TASKFLEET_TOOL_TIMEOUT_MS", "99999999999", "a whole number of milliseconds"],
  ["TASKFLEET_MODEL", "gpt-4o", "offline, openai:<name>, anthropic:<name> or google:<name>"],
  ["TASKFLEET_MODEL_TEMPERATURE", "0,7", "a number from 0 to 2"],
  ["TASKFLEET_TIMEZONE", "Mars/Olympus", "an IANA time zone"],
  ["OPENAI_BASE_URL", "localhost:11434", "an http:// or https:// URL"],
])("%s=%s is refused with the fix", ([name, value, fix]) => {
  expect(() => readSettings({ [name!]: value })).toThrow(`${name} is "${value}". It must be ${fix}`);
});

test("every bad value is told at once, and no password with it", () => {
  const urls = { DATABASE_URL: "mysql://me:hunter2@db/app", REDIS_URL: "redis://:hun#ter2@cache" };

  expect(() => readSettings(urls)).toThrow(/^DATABASE_URL is not valid\..*\nREDIS_URL is not valid\..*$/);
  expect(() => readSettings(urls)).not.toThrow(/ter2/);
});

describe(".env", () => {
  const clean = "PORT=9000\nTASKFLEET_DATA_DIR=données\n";
  async function read(content, environment = {}) {
    loadEnvFile(join(await projectFolder({ ".env": content }), ".env"), environment);
    return environment;
  }

  test.for(
    Object.entries({
      "Windows line ends and a byte-order mark": `\uFEFF${clean.replaceAll("\n", "\r\n")}`,
      "UTF-16, as PowerShell writes it": Buffer.from(`\uFEFF${clean}`, "utf16le"),
      "shell syntax": "# mine\nexport PORT = 9000 # free\n\nTASKFLEET_DATA_DIR='données'",
    }),
  )("is read with %s", async ([, content]) => {
    expect(await read(content)).toEqual({ PORT: "9000", TASKFLEET_DATA_DIR: "données" });
  });

  test("gives way to the environment, unless the value there is empty", async () => {
    expect(await read(clean, { PORT: "1234", TASKFLEET_DATA_DIR: "" })).toEqual({
      PORT: "1234",
      TASKFLEET_DATA_DIR: "données",
    });
  });

  test("may be a Python environment's folder", async () => {
    const path = join(await projectFolder({}), ".env");
    await mkdir(path);
    const environment = {};
    loadEnvFile(path, environment);
    expect(environment).toEqual({});
  });

  test(".env.example lists every setting, each with a value that is accepted", async () => {
    const uncommented = readFileSync(".env.example", "utf8").replace(/^# (?=[A-Z_]+=)/gm, "");
    const names = [...uncommented.matchAll(/^([A-Z_]+)=/gm)].map(([, name]) => name);

    expect(names).toEqual(expect.arrayContaining(Object.keys(Variables.shape)));
    expect(readSettings(await read(uncommented)).port).toBe(8000);
  });
});
