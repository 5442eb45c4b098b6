import type { Preferences } from "../../sdk/client/memory.ts";
import type { Queryable } from "../db/postgres.ts";

// The `remember` tool is the only writer.

export async function readPreferences(db: Queryable, tenant: string, userId: string): Promise<Preferences> {
  const { rows } = await db.query<{ preferences: Preferences }>({
    name: "read-profile",
    text: "select preferences from taskfleet.profiles where tenant = $1 and user_id = $2",
    values: [tenant, userId],
  });
  return rows[0]?.preferences ?? {};
}

export async function deleteProfile(db: Queryable, tenant: string, userId: string): Promise<void> {
  await db.query("delete from taskfleet.profiles where tenant = $1 and user_id = $2", [tenant, userId]);
}

export async function deletePreference(db: Queryable, tenant: string, userId: string, key: string): Promise<void> {
  await db.query(
    "update taskfleet.profiles set preferences = preferences - $3::text where tenant = $1 and user_id = $2",
    [tenant, userId, key.trim().toLowerCase()],
  );
}
