import type { Artifact, FileContent, Message } from "../../../sdk/client/schemas.ts";
import { LARGE_LENGTH, weighWhole } from "../../large-values/index.ts";

// Lists and webhooks name a task's files, and leave their content to the task's own route. These work on packed values
// too, so that what is left out is never loaded. `overLength` spares the files of up to that length in base64.

export function withoutFiles<Task extends { input: Message; artifacts: Artifact[] }>(task: Task, overLength = 0): Task {
  const artifacts = task.artifacts.map((each) => (each.file ? { ...each, file: nameOf(each.file, overLength) } : each));
  return { ...task, input: withoutFileBytes(task.input, overLength), artifacts };
}

export function withoutFileBytes<Said extends Message>(message: Said, overLength = 0): Said {
  return message.files ? { ...message, files: message.files.map((file) => nameOf(file, overLength)) } : message;
}

/** A URL that is a large value is a `data:` URL, and so is the file itself. */
function nameOf(file: FileContent, overLength: number): FileContent {
  const { bytes, url, ...named } = file;
  const isLeftOut = weighWhole(bytes ?? url) > (bytes === undefined ? Math.max(overLength, LARGE_LENGTH) : overLength);
  return isLeftOut ? named : file;
}
