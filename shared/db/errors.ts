import pg from "pg";

/** The SQLSTATE of an error that Postgres itself sent. */
export function sqlState(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined;
}

export function isUniqueViolation(error: unknown): boolean {
  return sqlState(error) === "23505";
}

/** Postgres could not be reached, or asked us to come back. The same request may succeed later. */
export class DatabaseUnavailable extends Error {
  override readonly name = "DatabaseUnavailable";

  constructor(cause: unknown) {
    super("The database is unavailable", { cause });
  }
}

// Connection faults, lack of resources, shutdown, deadlock, serialization, a standby, and an idle transaction cut off.
const TRANSIENT_STATES = /^(08|53|57P|40001|40P01|25006|25P03)/;
// pg gives its own connection errors no code or class.
const DRIVER_MESSAGES = /^(Connection terminated|Client .*not queryable|timeout exceeded when)/;

/** For an error thrown by a query: whether it says that Postgres is away, and not that the statement is wrong. */
export function isDatabaseOutage(error: unknown): boolean {
  if (error instanceof DatabaseUnavailable) return true;
  if (error instanceof pg.DatabaseError) return TRANSIENT_STATES.test(error.code ?? "");
  if (error instanceof AggregateError) return error.errors.some(isDatabaseOutage);
  return error instanceof Error && ("syscall" in error || DRIVER_MESSAGES.test(error.message));
}
