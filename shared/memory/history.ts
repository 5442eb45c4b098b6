import { z } from "zod";
import type { Checkpoint } from "../../sdk/client/memory.ts";
import type { Page } from "../../sdk/client/requests.ts";
import type { Queryable } from "../db/postgres.ts";
import {
  CONTROL_CHANNELS,
  INTERNAL_CHANNELS,
  SENDS_CHANNEL,
  START_CHANNEL,
  TRIGGER_PREFIX,
} from "../checkpoints/langgraph-internals.ts";
import { badCursor } from "../tasks/list-tasks.ts";
import { utc } from "../tasks/reads.ts";

const Sends = z.array(z.object({ node: z.string() })).catch([]);

export interface HistoryFilter {
  tenant: string;
  contextId: string;
  /** Only the tasks that were sent to one of these. Null means all. */
  agents: string[] | null;
}

interface Row extends Omit<Checkpoint, "next" | "values"> {
  position: string;
  channels: Record<string, string> | null;
}

const READ_HISTORY = `
  select c.id, c.parent_id as "parentId", c.root_id as "taskId", c.agent, body->>'ts' as "createdAt", c.position,
    (select json_object_agg(v.channel, convert_from(v.value, 'utf8'))
     from json_each_text(body->'channel_versions') wanted
     join taskfleet.checkpoint_values v on (v.thread, v.tenant, v.namespace, v.channel, v.version)
       = (c.thread, c.tenant, c.namespace, wanted.key, wanted.value)
     where v.type = 'json' and ($6 or v.channel ~ '${CONTROL_CHANNELS}')) as channels
  from (
    select c.* from taskfleet.checkpoints c join taskfleet.tasks t on t.id = c.root_id
    where c.thread = $1 and c.tenant = $2 and c.namespace = '' and c.agent is not null
      and ($3::text[] is null or t.entry_agent = any($3)) and ($4::bigint is null or c.position < $4)
    order by c.position desc limit $5) c,
    lateral (select convert_from(c.checkpoint, 'utf8')::json as body) parsed
  order by c.position desc`;

/** The states that graph agents have stored in a context, newest first. */
export async function readHistory(
  db: Queryable,
  { tenant, contextId, agents }: HistoryFilter,
  { limit, cursor = "", values }: { limit: number; cursor?: string; values: boolean },
): Promise<Page<Checkpoint>> {
  if (!/^\d{0,18}$/.test(cursor)) throw badCursor();
  const { rows } = await db.query<Row>(READ_HISTORY, [contextId, tenant, agents, cursor || null, limit + 1, values]);
  const shown = rows.slice(0, limit);
  return {
    items: shown.map((row) => publicCheckpoint(row, values)),
    nextCursor: (rows.length > limit && shown.at(-1)?.position) || null,
  };
}

function publicCheckpoint({ position: _position, channels, ...row }: Row, withValues: boolean): Checkpoint {
  const stored = Object.entries(channels ?? {}).map(([name, text]): [string, unknown] => [name, JSON.parse(text)]);
  const next = stored.flatMap(([name, value]) => {
    if (name === SENDS_CHANNEL) return Sends.parse(Array.isArray(value) ? value.flat() : []).map(({ node }) => node);
    if (name === START_CHANNEL) return START_CHANNEL;
    return name.startsWith(TRIGGER_PREFIX) ? name.slice(TRIGGER_PREFIX.length) : [];
  });
  const values = withValues ? Object.fromEntries(stored.filter(([name]) => !name.match(INTERNAL_CHANNELS))) : undefined;
  return { ...row, next, values, createdAt: utc(row.createdAt) };
}
