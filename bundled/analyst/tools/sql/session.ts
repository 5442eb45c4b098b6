import { sql } from "kysely";
import pLimit from "p-limit";
import pg from "pg";
import { z } from "zod";
import { quoteInexactNumbers } from "../../../../sdk/client/index.ts";
import { ToolError, type ToolContext } from "../../../../sdk/index.ts";
import { providerSettings } from "../../../outside/settings.ts";
import type { Tables } from "../../tables.ts";

export const MAX_ROWS = 200;
export const MAX_SQL_LENGTH = 20_000;
const MAX_REPLY_BYTES = 512 * 1024;
const NO_PRIVILEGE = "42501";
const CANCELED = "57014";
/** Postgres otherwise runs a statement to its end after the connection is cut. It has the setting from 14, but not on Windows. */
const STOP_WHEN_CUT = `
  select set_config(name, '250', true) from pg_settings
  where name = 'client_connection_check_interval' and version() !~* 'windows|mingw|visual c'`;

export const Table = z.object({ columns: z.array(z.string()), rows: z.array(z.array(z.unknown())) });

/** A transaction of a restricted login. It is rolled back unless it commits. */
export interface Session {
  client: pg.Client;
  /** Runs a text that a model wrote part of. Postgres refuses a second statement in it. */
  runOne(this: void, text: string): Promise<pg.QueryArrayResult<unknown[]>>;
}

const limitConcurrency = pLimit(8);

/** Each call has a connection of its own, so that no setting, lock or temporary table outlives it. */
export async function withSession<Result>(
  access: "reader" | "writer",
  context: ToolContext,
  work: (session: Session) => Promise<Result>,
): Promise<Result> {
  const connectionString = await urlOf(access, context);
  const timeoutMs = providerSettings().TASKFLEET_ANALYST_TIMEOUT_MS;
  return limitConcurrency(async () => {
    context.signal.throwIfAborted();
    const client = new pg.Client({ connectionString, connectionTimeoutMillis: 5000, types: { getTypeParser } });
    // The statement in progress is given the same error.
    client.on("error", () => {});
    const cut = (error?: Error): void => void client.connection.stream.destroy(error);
    const abort = (): void => cut();
    context.signal.addEventListener("abort", abort);
    try {
      await client.connect();
      // Counted as it arrives, because one value can be a gigabyte.
      let bytes = 0;
      client.connection.stream.on("data", ({ length }: Buffer) => {
        if ((bytes += length) <= MAX_REPLY_BYTES) return;
        cut(new ToolError(`The result is over ${MAX_REPLY_BYTES} bytes: select less`, { code: "too_large" }));
      });
      await client.query(`
        begin isolation level read committed ${access === "reader" ? "read only" : ""};
        set local search_path = taskfleet_sample, public;
        set local timezone = ${client.escapeLiteral(context.timezone)};
        set local statement_timeout = ${timeoutMs};
        set local idle_in_transaction_session_timeout = 10000;
        ${STOP_WHEN_CUT}`);
      const extended = { rowMode: "array" as const, queryMode: "extended" };
      return await work({ client, runOne: (text) => client.query<unknown[]>({ ...extended, text }) });
    } catch (error) {
      throw error instanceof pg.DatabaseError ? explained(error, timeoutMs) : error;
    } finally {
      context.signal.removeEventListener("abort", abort);
      await client.end();
    }
  });
}

export function tableOf({ fields, rows }: pg.QueryArrayResult<unknown[]>): z.infer<typeof Table> {
  return { columns: fields.map(({ name }) => name), rows: rows.slice(0, MAX_ROWS) };
}

export function isSyntaxError(error: unknown): error is pg.DatabaseError {
  return error instanceof pg.DatabaseError && error.code === "42601";
}

async function urlOf(access: string, { cacheDb, loginUrl, metadata }: ToolContext): Promise<string> {
  if (metadata.customerId !== undefined) {
    const message = "SQL reaches every customer's rows, so it is off in a conversation that has metadata.customerId";
    throw new ToolError(message, { code: "other_customer" });
  }
  const db = cacheDb.kysely<Tables>();
  try {
    // The first call creates the login.
    const { name, password } = await db
      .selectFrom(sql<Tables["taskfleet_sample.sql_logins"]>`taskfleet_sample.sql_login(${access})`.as("login"))
      .select(["name", "password"])
      .executeTakeFirstOrThrow();
    return loginUrl(name, password);
  } catch (cause) {
    if (!(cause instanceof pg.DatabaseError) || cause.code !== NO_PRIVILEGE) throw cause;
    const { user } = await db.selectNoFrom(sql<string>`quote_ident(current_user)`.as("user")).executeTakeFirstOrThrow();
    const fix = `As a superuser, run: ALTER ROLE ${user} CREATEROLE`;
    const message = `The SQL tools are off: the database user cannot create their logins (${cause.message}). ${fix}`;
    throw new ToolError(message, { code: "sql_disabled", cause });
  }
}

function explained(cause: pg.DatabaseError, timeoutMs: number): ToolError {
  if (cause.code === CANCELED)
    return new ToolError(`The statement was stopped at ${timeoutMs} ms`, { code: "timeout" });
  const message = [cause.message, cause.detail, cause.hint].filter(Boolean).join(". ").slice(0, 2000);
  return new ToolError(message, { code: "sql_error", cause });
}

/** A number too large for JavaScript stays text. Dates stay as Postgres writes them, in the task's time zone. */
function getTypeParser(type: number): (text: string) => unknown {
  const { BOOL, JSON: JSON_TEXT, JSONB, INT2, INT4, INT8, FLOAT4, FLOAT8, NUMERIC } = pg.types.builtins;
  const isOneOf = (...types: number[]): boolean => types.includes(type);
  if (isOneOf(BOOL)) return (text) => text === "t";
  if (isOneOf(JSON_TEXT, JSONB)) return (text): unknown => JSON.parse(quoteInexactNumbers(text));
  if (isOneOf(INT2, INT4, INT8, FLOAT4, FLOAT8, NUMERIC)) {
    return (text) => (Math.abs(Number(text)) <= Number.MAX_SAFE_INTEGER ? Number(text) : text);
  }
  return (text) => text;
}
