import { maxChannelVersion, uuid6, type CheckpointTuple } from "@langchain/langgraph-checkpoint";
import { z } from "zod";
import type { Turn } from "../../../../sdk/index.ts";
import { findStretches, textOf } from "../../../../shared/checkpoints/index.ts";
import type { PendingRow, Queryable } from "../../../../shared/db/index.ts";
import { findBranchPast, findLastCompleted, findOvertakers, type Completed } from "../../../../shared/tasks/index.ts";
import type { Run } from "../../run/run.ts";
import { FleetCheckpointer } from "./checkpointer.ts";
import { mergeStates } from "./merge-states.ts";

/** The turns that a state holds: all up to `historyEnd`, and those of these tasks. */
const Seen = z.object({ historyEnd: z.int(), taskIds: z.array(z.string()) });
type Seen = z.infer<typeof Seen>;

/** The checkpoints that the fleet adds are marked by this field of their metadata. */
const Marked = z.object({ taskfleet: Seen });

/**
 * The state that a graph keeps from one task of a conversation to the next. A task works on the state that it began
 * with, however long it waits. As it completes, it takes in what other tasks have completed meanwhile, so the state of
 * the last task to complete always holds the work of all. Only one tree of a context runs at a time, so no other task
 * can complete during a run.
 */
export class KeptState {
  readonly #run: Run;
  readonly #db: Queryable;
  readonly #graph: unknown;
  readonly #rows: PendingRow[] = [];
  #last: Promise<Completed | undefined> | undefined;

  constructor(run: Run, db: Queryable, graph: unknown) {
    this.#run = run;
    this.#db = db;
    this.#graph = graph;
  }

  /** The id of the checkpoint from which a task begins in a namespace. */
  async checkpointIn(namespace: string): Promise<string | undefined> {
    const checkpoints = (await this.#lastCompleted())?.checkpoints ?? {};
    return Object.hasOwn(checkpoints, namespace) ? checkpoints[namespace] : undefined;
  }

  /** The turns before the request that the state does not hold: those of other agents, say. */
  async unseenTurns(): Promise<Turn[]> {
    const { request, claim } = this.#run;
    const last = await this.#lastCompleted();
    if (!last) return request.history;
    const { historyEnd, taskIds } = seenBy(last);
    const skipped = (claim.task.historyEnd ?? 0) - request.history.length;
    return request.history.slice(Math.max(0, historyEnd - skipped)).filter(({ taskId }) => !taskIds.includes(taskId));
  }

  /** Makes the ended graph's state the conversation's. The rows go into the commit that completes the task. */
  async complete(): Promise<void> {
    const run = this.#run;
    const { task } = run.claim;
    const db = this.#db;
    const after = task.historyEnd ?? 0;
    const last = await this.#lastCompleted();
    const isOvertaken = last !== undefined && last.repliedAt > after;
    if (!last || (!isOvertaken && Object.keys(last.checkpoints).length === 1)) return;

    await run.save();
    const stretches = await run.read(findStretches(db, task.scope));
    const overtakers = isOvertaken ? await run.read(findOvertakers(db, task)) : [];
    const seen = { historyEnd: Math.max(after, seenBy(last).historyEnd), taskIds: overtakers };
    const checkpointer = this.#checkpointer();
    const merge = { run, db, checkpointer, graph: this.#graph, overtakers };

    for (const [namespace, lastId] of Object.entries(last.checkpoints)) {
      const stretch = stretches.find((each) => each.namespace === namespace);
      if (stretch && !isOvertaken) continue;
      const [theirs, base, ours] = await Promise.all(
        [lastId, stretch?.baseId, stretch?.lastId].map((id) => this.#read(checkpointer, namespace, id)),
      );
      if (!theirs) continue;
      // The next task looks only at this one's checkpoints, so a subgraph that it did not enter is carried along.
      if (!ours) await addChild(checkpointer, theirs, {}, seen);
      else await addChild(checkpointer, ours, await mergeStates(merge, { namespace, base, theirs, ours }), seen);
    }
    for (const row of this.#rows) run.journal.add(row, "state");
  }

  #lastCompleted(): Promise<Completed | undefined> {
    const { claim } = this.#run;
    const { task } = claim;
    const isFirst = !task.historyEnd && task.fromCheckpoint === null && !claim.resumed;
    if (task.parentId !== null || isFirst) return Promise.resolve(undefined);
    return (this.#last ??= this.#run.read(
      findLastCompleted(this.#db, task).then((last) => last ?? findBranchPast(this.#db, task)),
    ));
  }

  async #read(checkpointer: FleetCheckpointer, namespace: string, id: string | null | undefined) {
    const configurable = { thread_id: this.#run.claim.task.contextId, checkpoint_ns: namespace, checkpoint_id: id };
    return id ? checkpointer.getTuple({ configurable }) : undefined;
  }

  /** It reads checkpoints by their ids, and holds back what it writes, since half of a merge must not be stored. */
  #checkpointer(): FleetCheckpointer {
    const run = this.#run;
    const { task } = run.claim;
    return new FleetCheckpointer({
      owner: task,
      stateOf: task.agent,
      read: (query) => run.read(query(this.#db)),
      pieces: run.journal.pieces,
      refuse: (error) => run.stop(error),
      latest: async () => undefined,
      loaded: async () => {},
      addCheckpoint: async (rows) => void this.#rows.push(...rows),
      addWrite: (row) => void this.#rows.push(row),
      flush: async () => {},
    });
  }
}

function seenBy({ metadata, historyEnd, taskIds, repliedAt }: Completed): Seen {
  // The positions in a branch's copied checkpoint are of another transcript.
  const merged = repliedAt > 0 && Marked.safeParse(JSON.parse(textOf(metadata))).data?.taskfleet;
  return merged ? { historyEnd: merged.historyEnd, taskIds: [...taskIds, ...merged.taskIds] } : { historyEnd, taskIds };
}

/** The values get new versions, and so rows of their own: retention may delete the tasks that they came from. */
async function addChild(
  checkpointer: FleetCheckpointer,
  { config, checkpoint, metadata }: CheckpointTuple,
  values: Record<string, unknown>,
  seen: Seen,
): Promise<void> {
  const version = checkpointer.getNextVersion(
    Number(maxChannelVersion(0, ...Object.values(checkpoint.channel_versions))),
  );
  const versions = Object.fromEntries(Object.keys(values).map((channel) => [channel, version]));
  const step = (metadata?.step ?? 0) + 1;
  const child = {
    ...checkpoint,
    id: uuid6(step),
    ts: new Date().toISOString(),
    channel_values: values,
    channel_versions: { ...checkpoint.channel_versions, ...versions },
  };
  const about = { parents: {}, ...metadata, source: "loop" as const, step, taskfleet: seen };
  await checkpointer.put(config, child, about, versions);
}
