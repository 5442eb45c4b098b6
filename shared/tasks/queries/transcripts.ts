import { sql } from "kysely";
import { Turn } from "../../../sdk/client/schemas.ts";
import { anyOf, type Queryable } from "../../db/index.ts";
import { unpack } from "../../large-values/index.ts";
import { query } from "../model/tables.ts";
import type { TaskRef, WaitRequest } from "../model/task.ts";

// What has passed between tasks and their callers.

/** The turns of a transcript whose positions are in `(after, upTo]`. Positions count from 1 and have no gaps. */
export async function readTurns(
  db: Queryable,
  { tenant, contextId }: { tenant: string; contextId: string },
  after: number,
  upTo: number,
): Promise<Turn[]> {
  const { rows } = await db.query<{ turn: Turn }>({
    name: "read-turns",
    text: `select turn from taskfleet.turns
           where context_id = $1 and tenant = $2 and position > $3 and position <= $4 order by position`,
    values: [contextId, tenant, after, upTo],
  });
  return unpack(
    db,
    rows.map(({ turn }) => turn),
  );
}

/** The questions that these roots put to their callers, and the answers, in order. */
export async function readExchanges(db: Queryable, tenant: string, roots: TaskRef[]): Promise<Turn[]> {
  if (roots.length === 0) return [];
  const rows = await query(db)
    .selectFrom("turns")
    .select("turn")
    .where("contextId", "=", anyOf(roots.map(({ contextId }) => contextId)))
    .where("tenant", "=", tenant)
    .where(sql`turn->>'taskId'`, "=", anyOf(roots.map(({ id }) => id)))
    .where(sql`turn->>'kind'`, "in", ["question", "answer"])
    .orderBy("position")
    .execute();
  return unpack(
    db,
    rows.map(({ turn }) => turn),
  );
}

export type Asked = WaitRequest & { id: string };

/** What each of these waits asks for, whether or not it is still open. */
export async function readAsked(db: Queryable, waitIds: string[]): Promise<Asked[]> {
  if (waitIds.length === 0) return [];
  return query(db)
    .selectFrom("waits")
    .select(["id", "kind", "request"])
    .where("id", "in", waitIds)
    .$castTo<Asked>()
    .execute();
}
