import { fingerprint } from "../../../../shared/db/json.ts";
import type { Run } from "../../run/run.ts";
import type { Prompt } from "../provider.ts";

export interface UnreadFile {
  name: string;
  /** In words that follow "it could not be read:". */
  reason: string;
}

/** What a model was not sent of its prompt. */
export interface Omissions {
  /** The files since the last request. */
  unread: UnreadFile[];
  /** A sentence on anything else, for the trace. */
  notes: string[];
}

/** A prompt whose sender wants to know what the model that answers it was not sent. */
export interface WatchedPrompt extends Prompt {
  omitted?: (omissions: Omissions) => void;
}

export function unreadSentence({ name, reason }: UnreadFile): string {
  return `The file ${name} could not be read: ${reason}.`;
}

/** What the model gets in the file's place. */
export function unreadNote(file: UnreadFile): string {
  return `\n\n[${unreadSentence(file)} Tell the user so, and do not guess what it holds.]`;
}

/** A model may pass over its note, so the task says so itself: once for each file, as a thought and as an artifact. */
export function reportUnread(run: Run, files: UnreadFile[]): void {
  for (const file of files) {
    const id = fingerprint([run.request.taskId, file]);
    if (run.over || run.memory.steps.has(`unread/${id}`)) continue;
    const count = [...run.memory.steps.keys()].filter((key) => key.startsWith("unread/")).length;
    run.remember(`unread/${id}`, undefined, "replay");
    const text = unreadSentence(file).toWellFormed();
    // An artifact replaces an earlier one of its name.
    const artifact = { name: `unread-file-${count + 1}`, text };
    run.journal.emit({ type: "thought", data: { text } });
    run.journal.emit({ type: "artifact", data: { artifact } });
  }
}
