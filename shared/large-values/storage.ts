import { sql, type RawBuilder } from "kysely";
import { NIL } from "uuid";
import { column, rowWriter, storableText, table, toJson, type RowWriter, type Queryable } from "../db/index.ts";
import type { Origin, Use } from "./pack.ts";
import { MARK, REFERENCE_PATTERN } from "./references.ts";

// Everything here runs under the lock of the contexts that it names. So a value that is found to be stored stays so.

const { text } = column;

export const largeValues = table("large_values", {
  id: text,
  contextId: text,
  tenant: text,
  /** Each `keeper` that has used it. It is deleted with the last of them. */
  keepers: column.typed<string[]>("uuid[]"),
  value: text,
});

const ADD_KEEPERS = `
  with used as (select * from json_to_recordset($1) as used (place integer, id text, "contextId" text, tenant text, keepers uuid[])),
    kept as (
      update taskfleet.large_values v set keepers = array(select distinct unnest(v.keepers || used.keepers))
      from used where (v.id, v.context_id, v.tenant) = (used.id, used."contextId", used.tenant) and not v.keepers @> used.keepers)
  select place from used where not exists (
    select from taskfleet.large_values v where (v.id, v.context_id, v.tenant) = (used.id, used."contextId", used.tenant))`;

const INSERT_VALUE =
  "insert into taskfleet.large_values (id, context_id, tenant, keepers, value) values ($1, $2, $3, $4, $5)";

/** Records these uses, and sends only the values that their contexts do not have yet. */
export async function storeValues(db: Queryable, uses: Use[]): Promise<void> {
  const byValue = new Map<string, Omit<Use, "keeper"> & { keepers: Set<string> }>();
  for (const { keeper, ...use } of uses) {
    const key = JSON.stringify([use.id, use.contextId, use.tenant]);
    const known = byValue.get(key);
    byValue.set(key, { ...known, ...use, keepers: (known?.keepers ?? new Set<string>()).add(keeper) });
  }
  const values = [...byValue.values()].map((value, place) => ({ ...value, place, keepers: [...value.keepers] }));
  const used = toJson(values.map((value) => ({ ...value, text: undefined })));
  const { rows } = await db.query<{ place: number }>({ name: "add-keepers", text: ADD_KEEPERS, values: [used] });
  const inserts = rows
    .flatMap(({ place }) => values[place] ?? [])
    .flatMap(({ id, contextId, tenant, keepers, text }) =>
      text === undefined ? [] : db.query(INSERT_VALUE, [id, contextId, tenant, keepers, storableText(text)]),
    );
  await Promise.all(inserts);
}

/**
 * Declares the statement that gives a branch the values which its copied rows refer to. `texts` is a query for the text
 * of those rows, which are in the context `r.target` of `r.tenant`. A piece of a list or a record may refer to more.
 */
export function copyReferredValues(
  name: string,
  texts: string,
): RowWriter<{ tenant: string; source: string; target: string }> {
  return rowWriter(
    name,
    { tenant: text, source: text, target: text },
    (rows) => `
      insert into taskfleet.large_values (id, context_id, tenant, keepers, value)
      select v.id, r.target, r.tenant, array['${NIL}'::uuid], v.value
      from ${rows},
        lateral (
          with recursive referred (id) as (
            select matched[1] from (${texts}) copied (text), regexp_matches(copied.text, '${REFERENCE_PATTERN}', 'g') matched
            union
            select matched[1] from referred join taskfleet.large_values piece using (id),
              regexp_matches(case when substr(piece.value, 1, 1) in ('[', '{') then piece.value end, '${REFERENCE_PATTERN}', 'g') matched
            where (piece.context_id, piece.tenant) = (r.source, r.tenant))
          select id from referred) referred
        join taskfleet.large_values v on v.id = referred.id
      where (v.context_id, v.tenant) = (r.source, r.tenant)
      on conflict (id, context_id, tenant) do update set keepers = excluded.keepers`,
    { last: true },
  );
}

const RELEASE = `
  with released as (
    select id, context_id, tenant, array(select unnest(keepers) except select unnest($3::uuid[])) as keepers
    from taskfleet.large_values
    where (context_id, tenant) in (select * from unnest($1::text[], $2::text[])) and keepers && $3::uuid[]),
  unused as (
    delete from taskfleet.large_values v using released r
    where (v.id, v.context_id, v.tenant) = (r.id, r.context_id, r.tenant) and r.keepers = '{}')
  update taskfleet.large_values v set keepers = r.keepers from released r
  where (v.id, v.context_id, v.tenant) = (r.id, r.context_id, r.tenant) and r.keepers <> '{}'`;

/** Deletes the values that only these trees have used. */
export async function releaseValues(db: Queryable, trees: Origin[]): Promise<void> {
  await db.query(RELEASE, [...contextColumns(trees), trees.map(({ rootId }) => rootId)]);
}

export async function deleteContextValues(db: Queryable, contexts: Omit<Origin, "rootId">[]): Promise<void> {
  await db.query(
    "delete from taskfleet.large_values where (context_id, tenant) in (select * from unnest($1::text[], $2::text[]))",
    contextColumns(contexts),
  );
}

function contextColumns(contexts: Omit<Origin, "rootId">[]): string[][] {
  return [contexts.map(({ contextId }) => contextId), contexts.map(({ tenant }) => tenant)];
}

/** SQL: whether packed text, or a value that it refers to, holds `sought` in any case. `owner` is the row that it is from. */
export function holdsText(packed: RawBuilder<unknown>, sought: string, owner: string): RawBuilder<boolean> {
  const holds = (whole: RawBuilder<unknown>) => sql`strpos(lower(${whole}), lower(${sought})) > 0`;
  return sql<boolean>`(
    select case when strpos(words, ${MARK}) = 0 then ${holds(sql`words`)}
    else ${holds(sql`regexp_replace(words, ${REFERENCE_PATTERN}, chr(10), 'g')`)} or exists (
      select from regexp_matches(words, ${REFERENCE_PATTERN}, 'g') reference, lateral (
        select value from taskfleet.large_values v
        where (v.id, v.context_id, v.tenant) = (reference[1], ${sql.id(owner)}.context_id, ${sql.id(owner)}.tenant) offset 0) large
      where ${holds(sql`large.value`)}) end
    from (select ${packed} as words offset 0) packed)`;
}
