import type { Page } from "../../../sdk/client/requests.ts";
import type { Turn } from "../../../sdk/client/schemas.ts";
import { badCursor, type Queryable } from "../../db/index.ts";
import { readPage } from "../../large-values/index.ts";
import { query } from "../model/tables.ts";
import type { ContextRef } from "../model/task.ts";

/** A page of a transcript, oldest first. */
export async function listTurns(
  db: Queryable,
  { tenant, contextId }: ContextRef,
  { limit, cursor = "" }: { limit: number; cursor?: string | undefined },
): Promise<Page<Turn>> {
  if (!/^\d{0,9}$/.test(cursor)) throw badCursor();
  const later = query(db)
    .selectFrom("turns")
    .select(["position", "turn"])
    .where((eb) => eb.and({ contextId, tenant }))
    .where("position", ">", Number(cursor))
    .orderBy("position");
  const { items, nextCursor } = await readPage(db, later, { limit, cursorOf: ({ position }) => String(position) });
  return { items: items.map(({ turn }) => turn), nextCursor };
}
