import { sql } from "kysely";
import { z } from "zod";
import type { ContextSummary } from "../../../sdk/client/memory.ts";
import { Identifier, type Page } from "../../../sdk/client/requests.ts";
import { badCursor, toPage, transaction, utc, type Pool, type Queryable, type RowOf } from "../../db/index.ts";
import { query, type contexts } from "../model/tables.ts";
import type { ContextRef } from "../model/task.ts";
import { CursorTime } from "./list-tasks.ts";

// The conversations that have begun.

type ContextRow = RowOf<typeof contexts.columns>;

export function readContext(db: Queryable, { tenant, contextId: id }: ContextRef): Promise<ContextRow | undefined> {
  return query(db)
    .selectFrom("contexts")
    .selectAll()
    .where((eb) => eb.and({ id, tenant }))
    .executeTakeFirst();
}

export interface ContextFilter {
  tenant: string;
  /** Who began them. Null finds those that no signed-in person began. */
  person: string | null;
  /** Only those that belong to this user. */
  owner?: string | undefined;
  /** Only those that began with one of these agents. */
  agents: string[] | null;
}

/** The latest first. The index is in that order for each agent, so this reads a page of each and merges them. */
export async function listContexts(
  db: Pool,
  { tenant, person, owner, agents }: ContextFilter,
  { limit, cursor }: { limit: number; cursor?: string | undefined },
): Promise<Page<ContextSummary>> {
  const before = cursor ? parseCursor(cursor) : undefined;
  const theirs = sql`taskfleet.contexts c where c.tenant = ${tenant} and c.person = ${person ?? ""} and c.agent <> ''`;
  const everyAgent = sql`
    select ''::text
    union all
    select (select c.agent from ${theirs} and c.agent > named.agent order by c.agent limit 1)
    from named where named.agent is not null`;
  const latest = sql<ContextRow>`
    with recursive named (agent) as (${agents ? sql`select distinct unnest(${agents}::text[])` : everyAgent})
    select page.* from named, lateral (
      select c.* from ${theirs} and c.agent = named.agent
        ${owner === undefined ? sql`` : sql`and c.owner = ${owner}`}
        ${before ? sql`and (c.updated_at, c.id) < (${before[0]}, ${before[1]})` : sql``}
      order by c.updated_at desc, c.id desc limit ${limit + 1}) page
    order by updated_at desc, id desc limit ${limit + 1}`;
  const { rows } = await transaction(db, { byIndex: true }, (connection) => latest.execute(query(connection)));
  return toPage(
    rows,
    limit,
    ({ updatedAt, id }) => Buffer.from(`${updatedAt}\n${id}`).toString("base64url"),
    summaryOf,
  );
}

const Cursor = z.tuple([CursorTime, Identifier]);

function parseCursor(cursor: string): [time: string, id: string] {
  const { data } = Cursor.safeParse(Buffer.from(cursor, "base64url").toString().split("\n"));
  if (!data) throw badCursor();
  return data;
}

function summaryOf({ id, agent, opening, owner, createdAt, updatedAt }: ContextRow): ContextSummary {
  const times = { createdAt: utc(createdAt), updatedAt: utc(updatedAt) };
  return { id, contextId: id, agent, title: titleOf(opening), userId: owner, ...times };
}

const TITLE_LENGTH = 80;

/** One line. A long one is cut between two words, unless its script has no spaces to cut at. */
function titleOf(opening: string): string {
  const characters = Array.from(opening.replaceAll(/[\s\p{Cc}]+/gu, " ").trim());
  if (characters.length <= TITLE_LENGTH) return characters.join("");
  const space = characters.lastIndexOf(" ", TITLE_LENGTH - 1);
  return `${characters.slice(0, space > TITLE_LENGTH / 2 ? space : TITLE_LENGTH - 1).join("")}…`;
}
