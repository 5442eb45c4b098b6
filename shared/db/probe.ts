import { countdown } from "../countdown.ts";
import { DatabaseUnavailable, sqlState } from "./errors.ts";
import { lastResult } from "./kysely.ts";
import type { Pool } from "./postgres.ts";
import { serverAt, type Server } from "./server.ts";

const PROBE_MS = 3_000;
const DISK_FULL_FOR_MS = 5_000;
const TEMP_FILE_LIMIT = "53400";

const CAN_WRITE = `
  select current_setting('transaction_read_only') = 'off' as writable, exists (select from taskfleet.migrations)`;

/**
 * A row can still be changed on a full disk, while its page and the log have room. These rows overflow into a small
 * temporary file, which needs new space and no privilege, and leaves nothing to vacuum.
 */
const NEEDS_DISK = "set local work_mem = '64kB'; select from generate_series(1, 3000) limit 1";

/**
 * For the readiness probes. It rejects with `DatabaseUnavailable`, within seconds, unless Postgres takes a new
 * connection, accepts writes and has room for them.
 */
export async function probeDatabase(pool: Pool): Promise<void> {
  const giveUp = new AbortController();
  const limit = countdown(PROBE_MS, () => giveUp.abort());
  const late = new Promise((_, reject) => (giveUp.signal.onabort = () => reject(new Error("Postgres did not answer"))));
  try {
    const server = serverAt(pool.options.connectionString ?? "");
    await Promise.race([late, Promise.all([probeAnew(server), probeIdleConnection(pool, late)])]);
  } catch (cause) {
    throw new DatabaseUnavailable(cause);
  } finally {
    limit.stop();
  }
}

async function probeAnew(server: Server): Promise<void> {
  if (performance.now() - server.diskFullAt < DISK_FULL_FOR_MS) throw new Error("Postgres is out of disk");
  const result = await server.askAnew<{ writable: boolean }>(`${NEEDS_DISK}; ${CAN_WRITE}`).catch((error: unknown) => {
    if (sqlState(error) !== TEMP_FILE_LIMIT) throw error;
    return server.askAnew<{ writable: boolean }>(CAN_WRITE);
  });
  requireWritable(lastResult(result).rows);
}

/** An old connection can be silent, or on a demoted server, while a new one is well. A pool that is only busy is ready. */
async function probeIdleConnection(pool: Pool, late: Promise<unknown>): Promise<void> {
  if (pool.idleCount <= pool.waitingCount) return;
  const connection = await pool.connect();
  let sound = false;
  try {
    const asked = connection.query<{ writable: boolean }>(CAN_WRITE);
    await Promise.race([late, asked.then(({ rows }) => requireWritable(rows))]);
    sound = true;
  } finally {
    connection.release(!sound);
  }
}

function requireWritable([row]: { writable: boolean }[]): void {
  if (!row?.writable) throw new Error("Postgres is read-only");
}
