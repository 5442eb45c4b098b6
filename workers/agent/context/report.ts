import { Artifact } from "../../../sdk/client/schemas.ts";
import { asStored } from "../../../shared/db/index.ts";
import type { NewEvent } from "../../../shared/tasks/index.ts";
import { contentKey, type Frame } from "./frame.ts";

const StorableArtifact = Artifact.refine(({ name }) => name.length > 0 && name.length <= 200, {
  error: "An artifact's name has 1 to 200 characters",
});

export function think(frame: Frame, text: string): void {
  emitOnce(frame, { type: "thought", data: { text } });
}

export function attach(frame: Frame, artifact: Artifact): void {
  emitOnce(frame, { type: "artifact", data: { artifact: StorableArtifact.parse(asStored(artifact)) } });
}

/**
 * Code runs again from its top after a pause, and would emit each event a second time, so each is noted under a key.
 * The key has the task's id in it, because a retry is another task, whose own log needs the events again.
 */
function emitOnce(frame: Frame, event: NewEvent): void {
  const { run } = frame;
  const key = contentKey(frame, event.type, [run.request.taskId, event.data]);
  if (run.over || run.stored.steps.has(key)) return;
  run.note(key, undefined, "replay");
  run.journal.emit(event);
}
