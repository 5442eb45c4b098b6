import { randomUUID } from "node:crypto";
import { mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import pg from "pg";
import { inject } from "vitest";
import { startRedis } from "../../apps/launcher/services/redis.ts";
import { fleetRedisUrl } from "../../shared/agents/index.ts";
import { readSettings, type Settings } from "../../shared/settings/index.ts";

export interface Services {
  databaseUrl: string;
  redisUrl: string;
  stop(): Promise<void>;
}

/** A fresh database on the run's Postgres, and an empty Redis of its own. */
export async function createServices(): Promise<Services> {
  const { postgresUrl, redisProgram } = inject("run");
  const name = `test_${randomUUID().replaceAll("-", "")}`;
  const folder = await scratchFolder();
  const [redis] = await Promise.all([
    redisProgram
      ? startRedis({ folder, program: redisProgram })
      : import("./containers.ts").then(({ startRedisContainer }) => startRedisContainer()),
    queryOnce(postgresUrl, `create database ${name}`),
  ]);
  // The database is left to go with the server, because dropping one forces a checkpoint on every other test.
  return { databaseUrl: new URL(name, postgresUrl).href, redisUrl: redis.url, stop: () => redis.stop() };
}

export const testEnvironment = {
  PORT: "0",
  TASKFLEET_TOOLS_PORT: "0",
  TASKFLEET_TOOLS_TOKEN: "test-tools-token",
  TASKFLEET_TIMEZONE: "UTC",
  TASKFLEET_DRAIN_MS: "200",
};

/** Settings for these services: the offline engine, and any free ports. */
export function testSettings(services: Omit<Services, "stop">, overrides: Partial<Settings> = {}): Settings {
  const { databaseUrl, redisUrl } = services;
  return { ...readSettings(testEnvironment), databaseUrl, redisUrl, ...overrides };
}

/** The settings as the launcher completes them, for a test that opens a backend itself. The database must be migrated. */
export async function withFleetId(settings: Settings): Promise<Settings> {
  const db = new pg.Pool({ connectionString: settings.databaseUrl });
  return { ...settings, redisUrl: await fleetRedisUrl(db, settings.redisUrl).finally(() => db.end()) };
}

/** An empty folder outside the checkout, deleted when the run ends. */
export function scratchFolder(): Promise<string> {
  return mkdtemp(join(inject("run").folder, "scratch-"));
}

/** Runs one statement on a connection of its own, and gives its rows. */
export async function queryOnce(databaseUrl: string, text: string, values: unknown[] = []) {
  const client = new pg.Client(databaseUrl);
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}
