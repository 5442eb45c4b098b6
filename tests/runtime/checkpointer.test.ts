import { randomUUID } from "node:crypto";
import { BaseCheckpointSaver } from "@langchain/langgraph-checkpoint";
import { validate } from "@langchain/langgraph-checkpoint-validation";
import pg from "pg";
import * as vitest from "vitest";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { writeQueries, type PendingRow } from "../../shared/db/index.ts";
import { PieceWriter } from "../../shared/large-values/index.ts";
import { FleetCheckpointer } from "../../workers/agent/langgraph/checkpoints/checkpointer.ts";
import { createServices, type Services } from "../support/services.ts";

let services: Services;
let db: pg.Pool;

/** Each call goes to a new checkpointer and is committed, so that whatever is read back comes from Postgres. */
class ThroughPostgres extends BaseCheckpointSaver {
  readonly #owner = { tenant: randomUUID(), scope: randomUUID(), rootId: randomUUID() };

  async #use<Result>(call: (checkpointer: FleetCheckpointer) => Promise<Result>): Promise<Result> {
    const rows: PendingRow[] = [];
    const pieces = new PieceWriter({ ...this.#owner, contextId: "" }, db);
    const flush = async () => {
      for (const query of writeQueries([...(await pieces.takeRows()), ...rows.splice(0)])) await db.query(query);
    };
    const latest = `select id from taskfleet.checkpoints where scope = $1 and thread = $2 and namespace = $3 order by position desc limit 1`;
    const result = await call(
      new FleetCheckpointer({
        owner: this.#owner,
        read: (query) => query(db),
        pieces,
        refuse: (error) => Promise.reject(error),
        latest: async (thread, namespace) =>
          (await db.query(latest, [this.#owner.scope, thread, namespace])).rows[0]?.id,
        loaded: async () => {},
        addCheckpoint: async (added) => void rows.push(...added),
        addWrite: (row) => void rows.push(row),
        flush,
      }),
    );
    await flush();
    return result;
  }

  getTuple: FleetCheckpointer["getTuple"] = (...args) => this.#use((saver) => saver.getTuple(...args));
  put: FleetCheckpointer["put"] = (...args) => this.#use((saver) => saver.put(...args));
  putWrites: FleetCheckpointer["putWrites"] = (...args) => this.#use((saver) => saver.putWrites(...args));
  deleteThread: FleetCheckpointer["deleteThread"] = (...args) => this.#use((saver) => saver.deleteThread(...args));
  async *list(...args: Parameters<FleetCheckpointer["list"]>) {
    yield* await this.#use(async (saver) => {
      const tuples = [];
      for await (const tuple of saver.list(...args)) tuples.push(tuple);
      return tuples;
    });
  }
}

// The suite expects its test functions as globals.
Object.assign(globalThis, vitest);
validate({
  checkpointerName: "taskfleet",
  async beforeAll() {
    services = await createServices();
    await prepareDatabase(services.databaseUrl, {
      agents: [],
      tools: [],
      migrations: [],
      sampleData: [],
      webhooks: [],
      schedules: [],
    });
    db = new pg.Pool({ connectionString: services.databaseUrl, max: 1 });
  },
  async afterAll() {
    await db.end();
    await services.stop();
  },
  createCheckpointer: () => new ThroughPostgres(),
});
