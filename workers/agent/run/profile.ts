import { Preferences, userIdOf } from "../../../sdk/client/memory.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import { readPreferences } from "../../../shared/profiles/index.ts";
import type { Claim } from "../../../shared/tasks/index.ts";
import { noteAt, type StoredState } from "../history/stored-state.ts";
import type { Run } from "./run.ts";

const KEY = "profile";
/** Its name in a trace. */
export const PROFILE_STEP = "(profile)";

/** The preferences that an earlier run of the task saw, or else those stored now. */
export async function loadProfile(db: Queryable, { task, metadata }: Claim, stored: StoredState): Promise<Preferences> {
  const pinned = noteAt(stored, KEY);
  if (pinned) return Preferences.parse(pinned.value);
  const userId = userIdOf(metadata);
  return userId === undefined ? {} : readPreferences(db, task.tenant, userId);
}

/**
 * Stores the profile that the first run saw. The task itself may change the user's profile, and a later run that read
 * the new one could make other calls than its history has.
 */
export function pinProfile(run: Run): void {
  if (run.stored.steps.has(KEY)) return;
  const output = { ...run.request.profile };
  run.note(KEY, output, "replay");
  if (Object.keys(output).length > 0) run.recorder.begin("step", PROFILE_STEP, {}).end({ output });
}
