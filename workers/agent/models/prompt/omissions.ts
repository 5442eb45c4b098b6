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
