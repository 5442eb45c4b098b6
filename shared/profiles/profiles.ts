import { sql } from "kysely";
import type { Preferences } from "../../sdk/client/memory.ts";
import { column, queryBuilder, table, type Queryable } from "../db/index.ts";

/** What is remembered of each user. Rows are added only by the `remember` tool, which runs as any user's tool does. */
export const profiles = table("profiles", {
  tenant: column.text,
  userId: column.text,
  preferences: column.jsonb<Preferences>(),
});
const query = queryBuilder<typeof profiles>();

export async function readPreferences(db: Queryable, tenant: string, userId: string): Promise<Preferences> {
  const profile = query(db)
    .selectFrom("profiles")
    .select("preferences")
    .where((eb) => eb.and({ tenant, userId }));
  return (await profile.executeTakeFirst())?.preferences ?? {};
}

export async function deleteProfile(db: Queryable, tenant: string, userId: string): Promise<void> {
  await query(db)
    .deleteFrom("profiles")
    .where((eb) => eb.and({ tenant, userId }))
    .execute();
}

export async function deletePreference(db: Queryable, tenant: string, userId: string, key: string): Promise<void> {
  await query(db)
    .updateTable("profiles")
    .set({ preferences: sql`preferences - ${key.trim().toLowerCase()}::text` })
    .where((eb) => eb.and({ tenant, userId }))
    .execute();
}
