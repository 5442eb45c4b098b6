import type { Tool } from "../../sdk/index.ts";
import { column, queryBuilder, table } from "../db/index.ts";
import { CallOutcome } from "../tools/index.ts";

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
  createdAt: withDefault(time),
});

export const unfinishedCalls = table("unfinished_calls", {
  taskId: uuid,
  key: text,
  runs: integer,
  runningUntil: time,
});

export const query = queryBuilder<typeof effects | typeof unfinishedCalls>();
