import {
  createClient,
  type Client,
  type NewDataTask,
  type NewTask,
  type Task,
  type TaskEvent,
} from "../../sdk/client/index.ts";
import type { Answer } from "../../sdk/client/requests.ts";
import { isFinal } from "../../sdk/client/schemas.ts";
import type { Config, Database, ModelChoice, OtherDatabase } from "../../sdk/index.ts";
import { fleetRedisUrl } from "../../shared/agents/index.ts";
import { openBackend } from "../../shared/backend.ts";
import { createUntimedPool, queryOn, userDatabase } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { checkModels } from "./plan.ts";
import { flattenConfig } from "./config/flatten-config.ts";
import { startEveryRole } from "./launch.ts";
import { prepareDatabase } from "./prepare-database.ts";
import { startThrowAwayServices } from "./services/local-services.ts";
import { prepareStandIns, standInUrl, withStandIns } from "./services/stand-ins.ts";
import { testClock, type TestClock } from "./test-clock.ts";

export interface FleetOptions {
  /** Replaces every agent's model: `"offline"`, a model's name, or a LangChain chat model such as a fake one. */
  model?: ModelChoice;
  /** Settings by name, such as `process.env`. Default: none. Those for servers, ports and keys are ignored. */
  env?: Record<string, string | undefined>;
}

/**
 * `ask`, `answer`, `approve`, `reject`, `resolve` and `signal` resolve with the task once it ends or waits for a person, or once
 * its whole tree sleeps, awaits a signal or is held.
 */
export interface TestFleet {
  ask(this: void, request: string | NewDataTask, details?: Omit<NewTask, "text" | "wait">): Promise<Task>;
  /** Answers the task's oldest open question, or gives its confirmation a yes or a correction. */
  answer(this: void, task: Task, text: string, details?: Pick<Answer, "data" | "files" | "questionId">): Promise<Task>;
  /** Approves the task's oldest pending call, with other arguments if they are given. */
  approve(this: void, task: Task, details?: Parameters<Client["approve"]>[1]): Promise<Task>;
  reject(this: void, task: Task, details?: Parameters<Client["reject"]>[1]): Promise<Task>;
  /** Gives the task's oldest pending call a result without running it: for an unknown outcome, or a review that allows it. */
  resolve(this: void, task: Task, result: unknown, details?: Parameters<Client["resolve"]>[2]): Promise<Task>;
  /** Sends a signal. It resolves with the task that has taken it, or with null if none has. */
  signal(this: void, name: string, data?: unknown): Promise<Task | null>;
  /**
   * Moves the fleet's timers on, and resolves once all that this wakes has run. `Date.now()` and Postgres's `now()` stay.
   *
   * @example
   * const fleet = await startFleet(config);
   * await fleet.skip(3 * 24 * 60 * 60_000);
   */
  skip(this: void, ms: number): Promise<void>;
  /**
   * A schedule's next tick: the time that it stands for, and how far to `skip` to reach it.
   *
   * @example
   * const fleet = await startFleet(config);
   * await fleet.skip((await fleet.nextTick("weekdays")).inMs);
   */
  nextTick(this: void, schedule: string): Promise<{ at: Date; inMs: number }>;
  /** Every event of the task and its descendants, once it has ended. */
  events(this: void, task: Task): Promise<TaskEvent[]>;
  /** The fleet's database, to arrange rows and to check them. */
  db: Database;
  /** The same for the throw-away database that takes the place of one that tools name. The real one is never reached. */
  database(this: void, database: OtherDatabase | string): Database;
  client: Client;
  url: string;
  /** Stops the fleet and deletes its data. */
  stop(this: void): Promise<void>;
}

/** Whatever `env` says, a test must not reach a real fleet's database, queues or tools. */
const isolation = {
  DATABASE_URL: undefined,
  REDIS_URL: undefined,
  HOST: undefined,
  PORT: "0",
  TASKFLEET_AUTH: undefined,
  TASKFLEET_GRPC_PORT: undefined,
  TASKFLEET_WORKER_PORT: undefined,
  TASKFLEET_PUBLIC_URL: undefined,
  TASKFLEET_TOOLS_PORT: "0",
  TASKFLEET_TOOLS_URL: undefined,
};

/**
 * Runs a config on a throw-away Postgres and Redis, with its migrations and sample data. It suits any test runner.
 *
 * @example
 * import assert from "node:assert/strict";
 * import { after, test } from "node:test";
 *
 * const fleet = await startFleet(config);
 * after(fleet.stop);
 * test("greets", async () => assert.equal((await fleet.ask("Hi")).text, "Hello"));
 */
export async function startFleet(definition: Config, { model, env }: FleetOptions = {}): Promise<TestFleet> {
  const given = readSettings({ TASKFLEET_LOG_LEVEL: "error", ...env, ...isolation });
  const config = flattenConfig(definition);
  for (const list of model ? (["agents", "olderVersions"] as const) : []) {
    config[list] = config[list].map((agent) => ({ ...agent, model, fallbackModel: undefined }));
  }
  const plan = { given, config, models: checkModels(config.agents, given.model) };

  const services = await startThrowAwayServices();
  try {
    await prepareDatabase(services.databaseUrl, config, { sampleData: true, timezone: given.timezone });
    const { databases } = config;
    await prepareStandIns(services.databaseUrl, databases);
    const isolated = withStandIns(config, services.databaseUrl, databases);
    const roles = await startEveryRole({ ...plan, config: isolated }, services);
    const log = createLog(given.logLevel);
    const pool = createUntimedPool(services.databaseUrl, log, 4);
    const standIns = new Map(
      databases.map((each) => [each.name, createUntimedPool(standInUrl(services.databaseUrl, each), log, 4)]),
    );
    const urls = { databaseUrl: services.databaseUrl, redisUrl: await fleetRedisUrl(pool, services.redisUrl) };
    const backend = await openBackend({ ...given, ...urls }, log, { outageTimeoutMs: given.leaseMs });
    const close = (): Promise<unknown> =>
      Promise.all([...[pool, ...standIns.values()].map((each) => each.end()), backend.close()]);
    const url = String(roles.gatewayUrl);
    let stopped: Promise<void> | undefined;
    return {
      ...conversation(createClient({ url }), testClock(backend)),
      db: userDatabase(queryOn(pool), { inTransaction: false }),
      database(database) {
        const name = typeof database === "string" ? database : database.name;
        const standIn = standIns.get(name);
        if (!standIn) throw new Error(`No tool of this config has the database "${name}"`);
        return userDatabase(queryOn(standIn), { inTransaction: false });
      },
      url,
      stop: () => (stopped ??= roles.stop().finally(() => close().finally(() => services.stop()))),
    };
  } catch (error) {
    await services.stop();
    throw error;
  }
}

function conversation(client: Client, clock: TestClock): Omit<TestFleet, "db" | "database" | "url" | "stop"> {
  async function settled({ id }: Pick<Task, "id">): Promise<Task> {
    await clock.untilSettled(id);
    return client.get(id);
  }

  async function decide(task: Task, decision: (approvalId: string) => Promise<unknown>): Promise<Task> {
    const oldest = (await client.approvals({ taskId: task.id, state: "pending", limit: 200 })).items.at(-1);
    if (!oldest) throw new Error(`The task has no pending approval. ${describe(await client.get(task.id))}`);
    await decision(oldest.id);
    return settled(task);
  }

  return {
    client,
    skip: clock.skip,
    nextTick: clock.nextTick,
    ask: async (request, details) =>
      settled(await client.submit({ ...details, ...(typeof request === "string" ? { text: request } : request) })),
    answer: async (task, text, details) => settled(await client.answer(task.id, { ...details, text })),
    approve: (task, details) => decide(task, (id) => client.approve(id, details)),
    reject: (task, details) => decide(task, (id) => client.reject(id, details)),
    resolve: (task, result, details) => decide(task, (id) => client.resolve(id, result, details)),
    async signal(name, data) {
      const { takenBy } = await client.signal({ name, data });
      return takenBy === null ? null : settled({ id: takenBy });
    },
    async events({ id }) {
      const task = await settled({ id });
      if (!isFinal(task.state)) throw new Error(`The task has not ended. ${describe(task)}`);
      const events = [];
      for await (const event of client.stream(id)) events.push(event);
      return events;
    },
  };
}

function describe({ state, text, error, waiting }: Task): string {
  return `It is ${state}: ${error?.message ?? text ?? waiting?.reason}`;
}
