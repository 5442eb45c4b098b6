import { sql } from "kysely";
import type { Page } from "../../../sdk/client/requests.ts";
import type { Turn } from "../../../sdk/client/schemas.ts";
import { anyOf, badCursor, type Queryable } from "../../db/index.ts";
import { readPage, unpack } from "../../large-values/index.ts";
import { query } from "../model/tables.ts";
import type { ContextRef, TaskRef, WaitRequest } from "../model/task.ts";

// What has passed between tasks and their callers.

/** A page of a transcript, oldest first. With an `owner`, it is empty unless the conversation is that user's. */
export async function listTurns(
  db: Queryable,
  { tenant, contextId, owner }: ContextRef & { owner?: string | undefined },
  { limit, cursor = "" }: { limit: number; cursor?: string | undefined },
): Promise<Page<Turn>> {
  if (!/^\d{0,9}$/.test(cursor)) throw badCursor();
  const owned = query(db)
    .selectFrom("contexts")
    .select("id")
    .where((eb) => eb.and({ id: contextId, tenant, owner }));
  const later = query(db)
    .selectFrom("turns")
    .select(["position", "turn"])
    .where((eb) => eb.and({ contextId, tenant }))
    .where("position", ">", Number(cursor))
    .$if(owner !== undefined, (turns) => turns.where((eb) => eb.exists(owned)))
    .orderBy("position");
  const { items, nextCursor } = await readPage(db, later, { limit, cursorOf: ({ position }) => String(position) });
  return { items: items.map(({ turn }) => turn), nextCursor };
}

/** The questions that these roots put to their callers, and the answers, in order. */
export async function readExchanges(
  db: Queryable,
  tenant: string,
  roots: TaskRef[],
  abridge = (turn: Turn) => turn,
): Promise<Turn[]> {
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
    rows.map(({ turn }) => abridge(turn)),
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
