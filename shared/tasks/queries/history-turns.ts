import type { Turn } from "../../../sdk/client/schemas.ts";
import type { Queryable } from "../../db/index.ts";
import { BETWEEN_TURNS_MS, contentCache, unpack, weigh, weighWhole } from "../../large-values/index.ts";
import type { TaskRow } from "../model/task.ts";

// The earlier turns that a task is given. They depend only on the transcript up to its start, so every run gets the same.

/** An agent is given at least this many of the last turns of its transcript. */
const HISTORY_TURNS = 100;

const HISTORY_STEP = 50;

const MIB = 1024 * 1024;
/** Of the turns' words and data. Older turns are left out. */
const HISTORY_TEXT = 16 * MIB;
/** Of their files in base64, which is more than one message can hold. Older files keep only their names. */
const HISTORY_FILES = 64 * MIB;

interface StoredTurn {
  position: number;
  /** Differs if the context was erased and its id used again, or if the database was restored. */
  stamp: string;
  /** Packed. */
  turn: Turn;
}

/** Each conversation's last turns, so that a task reads only those that are new. */
const lastRead = contentCache<StoredTurn[]>({ ttl: BETWEEN_TURNS_MS, maxSize: 32 * MIB });

// $5 is the last turn that the process has. If that row is still the same, so are all before it. The sum matters for
// turns that hold much themselves, as those of 0.1.0 do their files.
const READ_NEW_TURNS = `
  with turns as not materialized (
    select position, xmin || ' ' || (turn->>'createdAt') as stamp, turn
    from taskfleet.turns where context_id = $1 and tenant = $2)
  select position, stamp, turn from (
    select *, sum(octet_length(turn::text)) over (order by position desc) as bytes from turns
    where position <= $4 and position > coalesce((select position from turns where position = $5 and stamp = $6), $3)) newest
  where bytes <= ${HISTORY_TEXT + HISTORY_FILES}
  union all
  select position, stamp, null from turns where position = $5 and stamp = $6
  order by position`;

/** The position after which a task's history begins. It moves in steps, since each move ends a provider's cached prefix. */
export function historyStart(end: number): number {
  return Math.floor(Math.max(0, end - HISTORY_TURNS) / HISTORY_STEP) * HISTORY_STEP;
}

export async function readHistoryTurns(
  db: Queryable,
  { tenant, contextId, historyEnd }: Pick<TaskRow, "tenant" | "contextId" | "historyEnd">,
): Promise<Turn[]> {
  if (!historyEnd) return [];
  const start = historyStart(historyEnd);
  const key = JSON.stringify([tenant, contextId]);
  const had = (lastRead.get(key) ?? []).filter(({ position }) => position > start && position <= historyEnd);
  const last = had[0]?.position === start + 1 ? had.at(-1) : undefined;
  const values = [contextId, tenant, start, historyEnd, last?.position, last?.stamp];
  const { rows } = await db.query<StoredTurn>({ name: "read-new-turns", text: READ_NEW_TURNS, values });

  const isConfirmed = last !== undefined && rows[0]?.stamp === last.stamp && rows[0].position === last.position;
  const read = isConfirmed ? rows.slice(1) : rows;
  const hasGap = read[0] !== undefined && read[0].position > (last?.position ?? 0) + 1;
  const stored = isConfirmed && !hasGap ? [...had, ...read] : read;
  lastRead.set(key, stored, { size: stored.reduce((sum, { turn }) => sum + weightsOf(turn).packed, 1) });
  return unpack(db, withinBounds(stored.map(({ turn }) => turn)).map(copyOf));
}

function withinBounds(turns: Turn[]): Turn[] {
  const kept: Turn[] = [];
  let [text, files] = [0, 0];
  for (const turn of turns.toReversed()) {
    const weights = weightsOf(turn);
    text += weights.text;
    files += weights.files;
    if (text > HISTORY_TEXT) break;
    kept.push(turn.files && files > HISTORY_FILES ? { ...turn, files: turn.files.map(withoutContent) } : turn);
  }
  return kept.reverse();
}

function withoutContent({
  bytes: _bytes,
  url,
  ...about
}: NonNullable<Turn["files"]>[number]): typeof about & { url?: string } {
  return url !== undefined && /^https?:/i.test(url) ? { ...about, url } : about;
}

const weighed = new WeakMap<Turn, { packed: number; text: number; files: number }>();

function weightsOf(turn: Turn) {
  let weights = weighed.get(turn);
  if (!weights) {
    const files = turn.files ? weighWhole(turn.files) : 0;
    weighed.set(turn, (weights = { packed: weigh(turn), text: weighWhole(turn) - files, files }));
  }
  return weights;
}

/** An agent may change what it is given. */
function copyOf(turn: Turn): Turn {
  const { data, files } = turn;
  return {
    ...turn,
    ...(data !== undefined && { data: structuredClone(data) }),
    ...(files && { files: files.map((file) => ({ ...file })) }),
  };
}
