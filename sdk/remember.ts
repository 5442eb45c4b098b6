import { z } from "zod";
import { ToolError } from "./errors.ts";
import { defineTool } from "./tool.ts";
import { userIdOf } from "./client/memory.ts";

/** A profile is in every prompt of its user, so it is kept small. */
const MAX_PREFERENCES = 50;

/**
 * Stores a preference of the task's `metadata.userId`. Agents with `profile: true` are given it from then on.
 *
 * @example
 * const assistant = defineAgent({
 *   name: "assistant",
 *   description: "Answers questions, the way that each user likes",
 *   tools: [remember],
 *   profile: true,
 *   instructions: "When the user states a lasting preference, remember it.",
 * });
 */
export const remember = defineTool({
  name: "remember",
  description:
    "Store a lasting preference that the user has stated, for later conversations. It replaces one with the same key.",
  kind: "write",
  input: z.object({
    key: z.string().trim().toLowerCase().min(1).max(64).describe('What it is about, such as "currency"'),
    value: z.string().trim().max(500).describe("The preference. An empty text forgets it."),
  }),
  output: z.object({ key: z.string(), value: z.string() }),
  async run({ key, value }, { db, tenant, metadata }) {
    const userId = userIdOf(metadata);
    if (userId === undefined) {
      const message = "Nothing was stored: the task needs metadata.userId, a whole number or 1 to 256 characters";
      throw new ToolError(message, { code: "no_user" });
    }
    // One row for each user, so that its lock orders concurrent changes and the limit holds.
    const { rows } = await db.query<{ size: number }>(
      `insert into taskfleet.profiles as p (tenant, user_id, preferences)
       values ($1, $2, jsonb_strip_nulls($3))
       on conflict (tenant, user_id) do update set preferences = jsonb_strip_nulls(p.preferences || $3)
       returning (select count(*)::integer from jsonb_object_keys(preferences)) as size`,
      [tenant, userId, JSON.stringify({ [key]: value || null })],
    );
    if (rows.some(({ size }) => size > MAX_PREFERENCES)) {
      const message = `Nothing was stored: a profile holds ${MAX_PREFERENCES} preferences. Forget one first`;
      throw new ToolError(message, { code: "profile_full" });
    }
    return { key, value };
  },
});
