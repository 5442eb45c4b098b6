import { Artifact } from "../../../sdk/client/schemas.ts";
import { asStored } from "../../../shared/db/json.ts";
import type { NewEvent } from "../../../shared/tasks/tree.ts";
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

/** Code that runs again after a pause does not say everything twice. A retry is another task, with its own log. */
function emitOnce(frame: Frame, event: NewEvent): void {
  const { run } = frame;
  const key = contentKey(frame, event.type, [run.request.taskId, event.data]);
  if (run.over || run.memory.steps.has(key)) return;
  run.remember(key, undefined, "replay");
  run.journal.emit(event);
}
