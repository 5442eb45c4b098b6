import type { OtherDatabase } from "../../../sdk/index.ts";
import { givenUrl, readFleetSeed, type FleetConfig } from "../../../shared/agents/index.ts";
import {
  createPool,
  DatabaseUnavailable,
  derivedId,
  isDatabaseOutage,
  serverAt,
  sqlState,
  transaction,
  type Queryable,
} from "../../../shared/db/index.ts";
import { messageOf, rootCause, SetupError } from "../../../shared/errors.ts";
import {
  deleteReceipts,
  findSpentReceipts,
  findWritesInDoubt,
  forgetSpentReceipts,
  lockEndedTries,
  prepareReceipts,
  readReceipts,
  settleWrite,
  type AnnouncedWrite,
} from "../../../shared/ledger/index.ts";
import type { Log } from "../../../shared/log.ts";
import { repeat } from "../../../shared/repeat.ts";
import { postgresUrl, type Settings } from "../../../shared/settings/index.ts";
import type { CallOutcome } from "../../../shared/tools/index.ts";
import { createToolPool, type ToolPool } from "./tool-pool.ts";

const RECEIPT_CONNECTIONS = 2;
/** Each takes a lock, and the server's table of locks is small. */
const RECEIPTS_AT_ONCE = 200;
const LOG_EVERY_MS = 60_000;

/** A database that tools name cannot be used for now. Its message is fit for the caller. */
export class OtherDatabaseUnavailable extends DatabaseUnavailable {
  constructor(database: string, cause: unknown) {
    super(cause);
    this.message = `The database "${database}" is unavailable: ${reasonOf(cause)}`;
  }
}

/** A tool service's way to one database that is not the fleet's. */
export interface OpenDatabase {
  name: string;
  /** For the tools' statements. It is this database's alone, so calls that wait for it keep no other call waiting. */
  toolPool: ToolPool;
  /** What a call is known by there. */
  callId(call: { scope: string; key: string }): string;
  /** Resolves once a write can leave its receipt. */
  prepared(): Promise<void>;
  /** The error to throw for one that a statement of the fleet's met there. */
  unavailable(cause: unknown): OtherDatabaseUnavailable;
  /** Makes the ledger agree with the receipts. Gives, in order, null for a try that failed, and nothing for one under way. */
  settle(writes: AnnouncedWrite[]): Promise<(CallOutcome | null | undefined)[]>;
  close(): Promise<void>;
}

interface Surroundings {
  settings: Pick<Settings, "toolConnections" | "leaseMs">;
  /** The fleet's. */
  db: Queryable;
  log: Log;
}

/** A bad `url` stops the start. A database that cannot be used does not, since other tools need nothing of it. */
export async function openOtherDatabases(
  { databases, tools }: FleetConfig,
  surroundings: Surroundings,
): Promise<Map<string, OpenDatabase>> {
  if (databases.length === 0) return new Map();
  const found = await Promise.all(databases.map(async (each) => ({ name: each.name, url: await checkedUrl(each) })));
  const seed = await readFleetSeed(surroundings.db);
  return new Map(
    found.map(({ name, url }) => {
      const isWritten = tools.some(({ kind, database }) => kind === "write" && database?.name === name);
      return [name, openDatabase({ name, url, seed, isWritten }, surroundings)];
    }),
  );
}

async function checkedUrl(database: OtherDatabase): Promise<string> {
  const url = await givenUrl(database);
  const { data, error } = postgresUrl.safeParse(url ?? "");
  if (!error) return data;
  // The value is not shown, since it may hold a password.
  const found = url === undefined ? "is missing: set its variable where the tool service runs" : "is not valid";
  throw new SetupError(`The url of the database "${database.name}" ${found}. It must be ${error.issues[0]?.message}.`);
}

function openDatabase(
  { name, url, seed, isWritten }: { name: string; url: string; seed: string; isWritten: boolean },
  { settings: { toolConnections, leaseMs }, db, log }: Surroundings,
): OpenDatabase {
  const pool = createPool(url, log, RECEIPT_CONNECTIONS);
  const everyMs = Math.min(1_000, leaseMs / 4);
  let preparing: Promise<void> | undefined;
  /** While the server does not answer, calls are put off at once. Each would otherwise hold a worker's slot for seconds. */
  let away: OtherDatabaseUnavailable | undefined;
  let loggedAt = -Infinity;

  function unavailable(cause: unknown): OtherDatabaseUnavailable {
    if (cause instanceof OtherDatabaseUnavailable) return cause;
    // The table may have gone, or the right to use it.
    if (!isDatabaseOutage(cause)) preparing = undefined;
    return new OtherDatabaseUnavailable(name, cause);
  }

  function noteFault(cause: unknown): OtherDatabaseUnavailable {
    const error = unavailable(cause);
    away = isSilence(cause) ? error : undefined;
    if (performance.now() - loggedAt > LOG_EVERY_MS) {
      loggedAt = performance.now();
      log.error({ database: name, cause: messageOf(rootCause(cause)) }, error.message);
    }
    return error;
  }

  async function reach<Result>(work: () => Promise<Result>): Promise<Result> {
    if (away) throw away;
    try {
      return await work();
    } catch (cause) {
      throw noteFault(cause);
    }
  }

  async function probe(): Promise<void> {
    try {
      await serverAt(url).askAnew("select");
      away = undefined;
    } catch (cause) {
      noteFault(cause);
    }
  }

  function inTransaction<Result>(work: (connection: Queryable) => Promise<Result>): Promise<Result> {
    return reach(() => transaction(pool, { idleTimeoutMs: leaseMs / 2, lockTimeoutMs: leaseMs }, work));
  }

  function prepared(): Promise<void> {
    return (preparing ??= inTransaction(prepareReceipts).catch((error: unknown) => {
      preparing = undefined;
      throw error;
    }));
  }

  async function settle(writes: AnnouncedWrite[]): Promise<(CallOutcome | null | undefined)[]> {
    const fates = await inTransaction(async (connection) => {
      const ended = await lockEndedTries(connection, writes);
      const outcomes = await readReceipts(connection, ended);
      return new Map(ended.map((write) => [write, outcomes.get(write.tryId) ?? null]));
    });
    for (const [write, outcome] of fates) await settleWrite(db, write, outcome);
    return writes.map((write) => fates.get(write));
  }

  /** Resolves with whether there may be more. */
  async function deleteSpent(): Promise<boolean> {
    const spent = await findSpentReceipts(db, name, RECEIPTS_AT_ONCE);
    if (spent.length === 0) return false;
    // A conversation can be erased while one of its writes is still committing.
    const deleted = await inTransaction(async (connection) => {
      const ended = await lockEndedTries(connection, spent);
      await deleteReceipts(connection, ended);
      return ended;
    });
    await forgetSpentReceipts(db, deleted);
    return deleted.length === RECEIPTS_AT_ONCE;
  }

  // A call that comes again settles its own write. This is for those that never do, such as a canceled task's.
  async function keepLedger(stopping: AbortSignal): Promise<void> {
    if (away) await probe();
    const inDoubt = await findWritesInDoubt(db, name, { ageMs: everyMs, limit: RECEIPTS_AT_ONCE });
    if (inDoubt.length > 0) await settle(inDoubt);
    while (!stopping.aborted && (await deleteSpent()));
  }

  // So that the log tells of a mistake at the start, and not at the first call.
  const firstLook = isWritten ? prepared().catch(() => {}) : probe();
  const keeping = repeat(`keep the ledger of ${name}`, everyMs, log, keepLedger);
  const toolPool = createToolPool({ databaseUrl: url, toolConnections }, log, { reach, unavailable });
  return {
    name,
    toolPool,
    callId: ({ scope, key }) => derivedId(seed, `${scope}/${key}`),
    prepared,
    unavailable,
    settle,
    async close() {
      await Promise.all([firstLook, keeping.stop()]);
      await Promise.all([pool.end(), toolPool.end()]);
    },
  };
}

function isSilence(error: unknown): boolean {
  return isDatabaseOutage(error) && sqlState(error) === undefined;
}

/** A socket's error is given by its code alone, since callers have no need of the server's address. */
function reasonOf(error: unknown): string {
  const root = rootCause(error);
  const isOfSocket = root instanceof AggregateError || (root instanceof Error && "syscall" in root);
  return isOfSocket && "code" in root ? String(root.code) : messageOf(root);
}
