import type { PendingRow } from "../../../shared/db/index.ts";
import { weigh } from "../../../shared/large-values/index.ts";
import type { CallSpan, Progress } from "../../../shared/tasks/index.ts";

// A write shares its transaction with other tasks' changes, which all wait for it.

export const MODEST_COUNT = 1_000;
export const MODEST_WEIGHT = 2 * 1024 * 1024;

/** What a run has gathered. Its `rows` stand or fall together, and the rest may be stored ahead of them. */
export interface Gathered extends Progress {
  spans: CallSpan[];
  /** Of the values in its rows and spans. */
  pieces: PendingRow[];
  /** That its events have been emitted. */
  notes: PendingRow[];
}

/** One write, unless that would be large. A crash between two of them leaves nothing that refers to what is lost. */
export function modestWrites({ pieces, events, spans, notes, rows, ...totals }: Gathered): Progress[] {
  const begin = (): Progress & { spans: CallSpan[] } => ({ events: [], usage: null, rows: [], spans: [] });
  let write = begin();
  const writes = [write];
  let count = 0;
  let weight = 0;
  function withRoomFor(item: unknown): typeof write {
    const more = weigh(item);
    if (count >= MODEST_COUNT || (weight > 0 && weight + more > MODEST_WEIGHT)) {
      writes.push((write = begin()));
      count = weight = 0;
    }
    count++;
    weight += more;
    return write;
  }

  for (const piece of pieces) withRoomFor(piece.row).rows.push(piece);
  for (const event of events) withRoomFor(event).events.push(event);
  for (const span of spans) withRoomFor(span).spans.push(span);
  for (const note of notes) withRoomFor(note.row).rows.push(note);
  Object.assign(write, totals, { rows: [...write.rows, ...rows] });
  return writes;
}
