import { sql, type NotNull } from "kysely";
import { z } from "zod";
import type { Checkpoint } from "../../sdk/client/memory.ts";
import type { Page } from "../../sdk/client/requests.ts";
import { positionIn, toPage, utc, type Queryable, type TreeFilter } from "../db/index.ts";
import { joinValues, weighWhole } from "../large-values/index.ts";
import {
  CONTROL_CHANNELS,
  INTERNAL_CHANNELS,
  SENDS_CHANNEL,
  START_CHANNEL,
  TRIGGER_PREFIX,
} from "./langgraph-internals.ts";
import { showState } from "./state-format.ts";
import { IN_PIECES, query } from "./tables.ts";

const Sends = z.array(z.object({ node: z.string() })).catch([]);

export interface HistoryFilter {
  tenant: string;
  contextId: string;
  inTree: TreeFilter;
}

interface Row extends Omit<Checkpoint, "next" | "values"> {
  position: string;
  /** Each channel's value as it is stored, unless only its name is of use. */
  channels: Record<string, { type: string; text: string | null }> | null;
}

/** A page ends early once its states weigh this much, since each of them may hold all the conversation's files. */
const PAGE_WEIGHT = 32 * 1024 * 1024;

const BODY = sql`convert_from(c.checkpoint, 'utf8')::json`;

/** The states that graph agents have stored in a context, newest first. */
export async function readHistory(
  db: Queryable,
  { tenant, contextId, inTree }: HistoryFilter,
  { limit, cursor, values }: { limit: number; cursor?: string; values: boolean },
): Promise<Page<Checkpoint>> {
  const before = positionIn(cursor);
  let states = lastingStates(db, tenant)
    .selectAll()
    .where("thread", "=", contextId)
    .where((eb) => inTree(eb.ref("c.rootId")));
  if (before) states = states.where("position", "<", before);
  const channels = sql<Row["channels"]>`(
    select json_object_agg(v.channel, json_build_object('type', v.type, 'text',
      case when v.channel = ${SENDS_CHANNEL} or v.channel !~ ${INTERNAL_CHANNELS} then convert_from(v.value, 'utf8') end))
    from json_each_text(${BODY}->'channel_versions') wanted
    join taskfleet.checkpoint_values v on (v.thread, v.tenant, v.namespace, v.channel, v.version)
      = (c.thread, c.tenant, c.namespace, wanted.key, wanted.value)
    where v.type in ('json', ${IN_PIECES}) and (${values} or v.channel ~ ${CONTROL_CHANNELS}))`;
  const rows = await query(db)
    .selectFrom(
      states
        .orderBy("position", "desc")
        .limit(limit + 1)
        .as("c"),
    )
    .select(["id", "parentId", "rootId as taskId", "agent", "position", channels.as("channels")])
    .select(sql<string>`${BODY}->>'ts'`.as("createdAt"))
    .orderBy("position", "desc")
    .$narrowType<{ agent: NotNull }>()
    .execute();
  let weight = 0;
  const heavyAt = values ? rows.findIndex(({ channels }) => (weight += weighWhole(channels)) > PAGE_WEIGHT) : -1;
  const { items, nextCursor } = toPage(
    rows,
    heavyAt < 0 ? limit : Math.min(limit, Math.max(1, heavyAt)),
    ({ position }) => position,
    (row) => row,
  );
  const checkpoints: Checkpoint[] = [];
  // One by one, so that each finds in the cache the pieces that it shares with the last.
  for (const row of items) checkpoints.push(await publicCheckpoint(db, row, values));
  return { items: checkpoints, nextCursor };
}

/** A checkpoint of the history, and whether it is the last that its scope stored. */
export function findInHistory(db: Queryable, tenant: string, id: string) {
  return lastingStates(db, tenant)
    .select(["thread", "agent", "rootId", "scope"])
    .select((eb) => {
      const later = eb
        .selectFrom("checkpoints as later")
        .select("later.id")
        .whereRef("later.scope", "=", "c.scope")
        .where("later.namespace", "=", "")
        .whereRef("later.position", ">", "c.position");
      return eb.not(eb.exists(later)).as("isLast");
    })
    .where("id", "=", id)
    .$narrowType<{ agent: NotNull; isLast: boolean }>()
    .executeTakeFirst();
}

function lastingStates(db: Queryable, tenant: string) {
  return query(db)
    .selectFrom("checkpoints as c")
    .where("c.tenant", "=", tenant)
    .where("c.namespace", "=", "")
    .where("c.agent", "is not", null);
}

async function publicCheckpoint(
  db: Queryable,
  { position: _position, channels, ...row }: Row,
  withValues: boolean,
): Promise<Checkpoint> {
  const stored: [string, unknown][] = [];
  for (const [name, { type, text }] of Object.entries(channels ?? {})) {
    if (text === null) stored.push([name, undefined]);
    else stored.push([name, showState(type === IN_PIECES ? (await joinValues(db, [text]))[0] : JSON.parse(text))]);
  }
  const next = stored.flatMap(([name, value]) => {
    if (name === SENDS_CHANNEL) return Sends.parse(Array.isArray(value) ? value.flat() : []).map(({ node }) => node);
    if (name === START_CHANNEL) return START_CHANNEL;
    return name.startsWith(TRIGGER_PREFIX) ? name.slice(TRIGGER_PREFIX.length) : [];
  });
  const values = withValues ? Object.fromEntries(stored.filter(([name]) => !name.match(INTERNAL_CHANNELS))) : undefined;
  return { ...row, next, values, createdAt: utc(row.createdAt) };
}
