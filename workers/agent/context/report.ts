import { z } from "zod";
import { Artifact } from "../../../sdk/client/schemas.ts";
import { asStored } from "../../../shared/db/index.ts";
import type { NewEvent } from "../../../shared/tasks/index.ts";
import { asShown } from "../as-shown.ts";
import { noteAt } from "../history/stored-state.ts";
import { Allowance, checkSize, LIMITS } from "../limits.ts";
import type { Run } from "../run/run.ts";
import { contentKey, type Frame } from "./frame.ts";

const StorableArtifact = Artifact.refine(({ name }) => name.length > 0 && name.length <= 200, {
  error: "An artifact's name has 1 to 200 characters",
});

/** What the note of an artifact holds. */
const Attached = z.object({ taskId: z.string(), bytes: z.number() });

const attached = new WeakMap<Run, Allowance>();

export function think(frame: Frame, text: string): void {
  checkSize(LIMITS.thought, text);
  report(frame, { type: "thought", data: { text } });
}

/** What a graph gives to `config.writer`. */
export function progress(frame: Frame, data: unknown): void {
  checkSize(LIMITS.progress, data);
  report(frame, { type: "progress", data: { data: asShown(data) ?? null } });
}

function report(frame: Frame, event: NewEvent): void {
  const key = unusedKey(frame, event);
  if (key !== undefined) emitOnce(frame.run, key, event);
}

export function attach(frame: Frame, artifact: Artifact): void {
  const { run } = frame;
  const bytes = checkSize(LIMITS.artifact, artifact);
  const event: NewEvent = { type: "artifact", data: { artifact: StorableArtifact.parse(asStored(artifact)) } };
  const key = unusedKey(frame, event);
  if (key === undefined) return;
  artifactAllowance(run).spend(bytes);
  emitOnce(run, key, event, { taskId: run.request.taskId, bytes });
}

/** What earlier runs attached counts too, so that an artifact which was refused is refused again. */
function artifactAllowance(run: Run): Allowance {
  const known = attached.get(run);
  if (known) return known;
  const notes = [...run.stored.steps.values()]
    .filter(({ kind }) => kind === null)
    .flatMap(({ key }) => Attached.safeParse(noteAt(run.stored, key)?.value).data ?? []);
  const own = notes.flatMap(({ taskId, bytes }) => (taskId === run.request.taskId ? bytes : []));
  const allowance = new Allowance(LIMITS.artifacts, own);
  attached.set(run, allowance);
  return allowance;
}

/**
 * Code runs again from its top after a pause, and would emit each event a second time, so each is noted under a key.
 * The key has the task's id in it, because a retry is another task, whose own log needs the events again.
 */
function unusedKey(frame: Frame, event: NewEvent): string | undefined {
  const { run } = frame;
  const key = contentKey(frame, event.type, [run.request.taskId, event.data]);
  return run.over || run.stored.steps.has(key) ? undefined : key;
}

function emitOnce(run: Run, key: string, event: NewEvent, note?: z.infer<typeof Attached>): void {
  run.journal.emit(event);
  run.note(key, note, "note");
}
