import type { Tool } from "../../sdk/index.ts";
import { column, queryBuilder, table } from "../db/index.ts";
import { CallOutcome, type RuleTerms } from "../tools/index.ts";

const { uuid, text, integer, time, json, oneOf, orNull, withDefault } = column;

/** A write's row commits with the write. An external call's row is a write-ahead intent, stored before the call. */
export const effects = table("effects", {
  scope: uuid,
  key: text,
  tenant: text,
  rootId: orNull(uuid),
  taskId: orNull(uuid),
  lease: orNull(integer),
  tool: text,
  kind: oneOf<Tool["kind"]>(),
  fingerprint: text,
  attempt: withDefault(integer),
  runningUntil: orNull(time),
  outcome: orNull(json<CallOutcome>()),
  arguments: orNull(json<unknown>()),
  cause: orNull(text),
  terms: orNull(json<RuleTerms>()),
  // These three are set for a write in another database, whose row is stored just before that commits. A call
  // to an adopted tool has only `tryId`.
  database: orNull(text),
  callId: orNull(uuid),
  tryId: orNull(uuid),
  createdAt: withDefault(time),
});

export const unfinishedCalls = table("unfinished_calls", {
  taskId: uuid,
  key: text,
  runs: integer,
  runningUntil: time,
});

export const spentReceipts = table("spent_receipts", { tryId: uuid, callId: uuid, database: text, tenant: text });

export const query = queryBuilder<typeof effects | typeof unfinishedCalls | typeof spentReceipts>();
