import { Preferences } from "../../../sdk/client/memory.ts";
import { userIdOf } from "../../../sdk/user-id.ts";
import type { Queryable } from "../../../shared/db/postgres.ts";
import { readPreferences } from "../../../shared/memory/profiles.ts";
import type { TaskRow } from "../../../shared/tasks/rows.ts";
import { noteAt, type RunMemory } from "../history/stored-state.ts";
import type { Run } from "./run.ts";

const KEY = "profile";
/** Its name in a trace. */
export const PROFILE_STEP = "(profile)";

/** The preferences that an earlier run of the task saw, or else those stored now. */
export async function loadProfile(db: Queryable, task: TaskRow, memory: RunMemory): Promise<Preferences> {
  const pinned = noteAt(memory, KEY);
  if (pinned) return Preferences.parse(pinned.value);
  const userId = userIdOf(task.metadata);
  return userId === undefined ? {} : readPreferences(db, task.tenant, userId);
}

/** A replay must make the same calls, though the task itself may have changed the profile since. */
export function pinProfile(run: Run): void {
  if (run.memory.steps.has(KEY)) return;
  const output = { ...run.request.profile };
  run.remember(KEY, output, "replay");
  if (Object.keys(output).length > 0) run.recorder.begin("step", PROFILE_STEP, {}).end({ output });
}
