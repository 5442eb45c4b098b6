// Connections, transactions, query building and migrations. It knows none of the fleet's domains.

export { DatabaseUnavailable, isDatabaseOutage, isUniqueViolation, sqlState } from "./errors.ts";
export { DatabaseClock } from "./clock.ts";
export { asStored, derivedId, fingerprint, storableText, toJson } from "./json.ts";
export {
  allOf,
  anyOf,
  COUNT,
  deleteInBatches,
  fleetQueries,
  fromNow,
  lastResult,
  NOW,
  queryBuilder,
  queryOn,
  userDatabase,
  type Query,
  type TreeFilter,
} from "./kysely.ts";
export { checkSchema, migrate, unreachableDatabase, withMigrationLock, type NamedMigration } from "./migrate.ts";
export { badCursor, positionIn, toPage } from "./pages.ts";
export {
  createPool,
  createUntimedPool,
  inOnePacket,
  usesPgBouncer,
  type Connection,
  type Pool,
  type Queryable,
} from "./postgres.ts";
export { probeDatabase } from "./probe.ts";
export {
  assignments,
  rowInserter,
  rowWriter,
  selectList,
  writeQueries,
  type PendingRow,
  type RowWriter,
} from "./row-writer.ts";
export {
  column,
  columnName,
  fieldsOf,
  table,
  utc,
  type ColumnsFor,
  type Lifetime,
  type RowOf,
  type Schema,
} from "./schema.ts";
export { serverAt } from "./server.ts";
export { BY_INDEX, transaction, withConnection } from "./transaction.ts";
