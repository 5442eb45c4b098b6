import { BaseMessage } from "@langchain/core/messages";
import { MemorySaver } from "@langchain/langgraph-checkpoint";
import { z } from "zod";
import { findLatest, findWriters, readCheckpoints } from "../../../shared/checkpoints/index.ts";
import type { Queryable } from "../../../shared/db/index.ts";
import { toTuple } from "../langgraph/checkpoints/checkpointer.ts";
import type { Run } from "../run/run.ts";

// 0.1.0 stored an instructed agent's loop as the checkpoints of a graph, and keyed each round's calls by a graph task.

const Messages = z.array(z.custom<BaseMessage>((each) => BaseMessage.isInstance(each))).default([]);
const ROUND = /^tools:([\da-f-]{36})(?=\|)/;
const { serde } = new MemorySaver();

export interface LoopSoFar {
  messages: BaseMessage[];
  /** What the keys of the last reply's calls begin with, if any of them has been made. */
  openRound?: string;
}

/** How far a task had come under 0.1.0. It claims the rounds that were finished then. */
export async function readCheckpointedLoop(run: Run, db: Queryable): Promise<LoopSoFar> {
  const { claim, stored } = run;
  const timeline = run.history.timeline("");
  // A loop that has neither acted nor waited loses nothing by starting again.
  const [first] = timeline.entries;
  if (!first || stored.steps.has("reply/1")) return { messages: [] };
  const { scope, tenant, contextId: thread } = claim.task;
  const [id, finished] = await run.read(
    Promise.all([findLatest(db, scope, ""), findWriters(db, scope, { namespace: "", channel: "messages" })]),
  );
  const [last] = id ? await run.read(readCheckpoints(db, { tenant, thread, namespace: "", id })) : [];
  if (!last) return { messages: [] };

  const { checkpoint, pendingWrites = [] } = await toTuple(serde, (query) => run.read(query(db)), last);
  const written = pendingWrites.flatMap(([, channel, value]) => (channel === "messages" ? Messages.parse(value) : []));
  let openRound;
  for (const { key } of timeline.entries) {
    const [round, graphTask = ""] = ROUND.exec(key) ?? [];
    if (round && finished.includes(graphTask)) timeline.claimInside(round);
    else openRound ??= round;
  }
  return { messages: [...Messages.parse(checkpoint.channel_values.messages), ...written], openRound };
}
