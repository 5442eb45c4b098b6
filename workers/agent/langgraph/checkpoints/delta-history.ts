import type { CheckpointPendingWrite, DeltaChannelHistory } from "@langchain/langgraph-checkpoint";
import { readCheckpoints, type StoredCheckpoint } from "../../../../shared/checkpoints/index.ts";
import { BETWEEN_TURNS_MS, CACHE_SIZE, contentCache } from "../../../../shared/large-values/index.ts";
import { sizeOf } from "../../size-of.ts";
import { readContents, revive, type Content, type Read } from "./stored-values.ts";

/** The last value that a delta channel stored whole, and all its updates since. */
interface Past {
  seed: Content[];
  writes: { graphTask: string; content: Content }[];
  size: number;
}

/**
 * Up to and with a checkpoint. LangGraph would read every ancestor again on each turn, one by one. An id is never used
 * twice, and Postgres says which checkpoints a turn descends from, so an erased conversation's entry is never found.
 */
const pasts = contentCache<Past>({
  ttl: BETWEEN_TURNS_MS,
  maxSize: CACHE_SIZE,
  sizeCalculation: ({ size }) => size + 1,
});

/** What LangGraph rebuilds a delta channel from, at this checkpoint. */
export async function readDeltaHistory(
  read: Read,
  { tenant, thread, namespace, parentId }: { tenant: string } & StoredCheckpoint,
  channel: string,
): Promise<DeltaChannelHistory> {
  const keyOf = (id: string | null): string => JSON.stringify([tenant, thread, namespace, id, channel]);
  const later: StoredCheckpoint["writes"][] = [];
  let seed: Content[] = [];
  let known: Past | undefined;
  for (let id = parentId; id !== null && seed.length === 0;) {
    known = pasts.get(keyOf(id));
    if (known) {
      pasts.delete(keyOf(id));
      break;
    }
    const filter = { tenant, thread, namespace, id };
    const [ancestor] = await read((db) => readCheckpoints(db, filter));
    if (!ancestor) break;
    later.unshift(ancestor.writes.filter((write) => write.channel === channel));
    const whole = ancestor.values.filter((value) => value.channel === channel);
    seed = await readContents(read, whole);
    id = ancestor.parentId;
  }

  const stored = later.flat();
  const added = (await readContents(read, stored)).map((content, place) => {
    return { graphTask: stored[place]?.graphTask ?? "", content };
  });
  const past = {
    seed: known?.seed ?? seed,
    writes: [...(known?.writes ?? []), ...added],
    size: (known?.size ?? 0) + sizeOf([seed, added]).total,
  };
  pasts.set(keyOf(parentId), past);

  const values = await revive([...past.writes.map(({ content }) => content), ...past.seed]);
  const writes = past.writes.map(({ graphTask }, place): CheckpointPendingWrite => [graphTask, channel, values[place]]);
  return past.seed.length > 0 ? { writes, seed: values.at(-1) } : { writes };
}
