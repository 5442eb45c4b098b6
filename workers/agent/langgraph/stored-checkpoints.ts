import { setImmediate } from "node:timers/promises";
import {
  BaseCheckpointSaver,
  INTERRUPT,
  RESUME,
  WRITES_IDX_MAP,
  type CheckpointTuple,
} from "@langchain/langgraph-checkpoint";
import { Failure } from "../../../sdk/client/schemas.ts";
import { TaskError, type Turn } from "../../../sdk/index.ts";
import { findInterrupted, findLatest, isPerCall, type Interrupted } from "../../../shared/checkpoints/index.ts";
import type { PendingRow, Queryable } from "../../../shared/db/index.ts";
import { REVIEW_KEY } from "../../../shared/tasks/index.ts";
import { pauseCaught } from "../context/frame.ts";
import type { RowUse } from "../run/journal.ts";
import type { Run } from "../run/run.ts";
import { FleetCheckpointer } from "./checkpoints/checkpointer.ts";
import { KeptState } from "./checkpoints/kept-state.ts";
import { checkpointsLeadingHere } from "./node-config.ts";
import { NodeEnds } from "./node-ends.ts";
import type { Suspensions } from "./suspensions.ts";

/** Where one run of a graph keeps its checkpoints. */
export interface GraphCheckpoints {
  readonly saver: BaseCheckpointSaver;
  readonly isReplay?: true;
  /** Whether an earlier run stored a checkpoint, from which the graph goes on with no input. */
  begun(): Promise<boolean>;
  /** The turns before the request that the graph's state does not hold. */
  unseenTurns(): Promise<Turn[]>;
  /** The graph tasks that have stopped at an interrupt, in this run or an earlier one. */
  interrupted(): Promise<Interrupted[]>;
  /** Stores all that led to the node which is executing, before that node has an effect. */
  beforeEffect(): Promise<void>;
  /** Makes the ended graph's state the conversation's. */
  complete(): Promise<void>;
}

export interface CheckpointedGraph {
  compiled: unknown;
  /** Whether each step is stored as it ends. Otherwise steps wait for the next effect or pause. */
  everyStep: boolean;
  /** Is shown each checkpoint that the graph is about to go on from, and says why it cannot. */
  checkResumable(tuple: CheckpointTuple): Failure | undefined;
}

/** A run's checkpoints in Postgres. They go through its journal, so they share a commit with the rest of what it did. */
export class StoredCheckpoints implements GraphCheckpoints {
  readonly saver: FleetCheckpointer;
  readonly #run: Run;
  readonly #db: Queryable;
  readonly #graph: CheckpointedGraph;
  readonly #suspensions: Suspensions;
  readonly #keptState: KeptState;
  readonly #nodeEnds: NodeEnds;
  /** A root task's checkpoints are the state that later tasks start from. A child's serve only its own later runs. */
  readonly #use: RowUse;
  /** Ids of the checkpoints that are stored or in the journal. */
  readonly #known = new Set<string>();
  /** The namespaces that this run has written to. */
  readonly #written = new Set<string>();
  #resumedFrom: Promise<string | undefined> | undefined;

  constructor(run: Run, db: Queryable, graph: CheckpointedGraph, suspensions: Suspensions) {
    const { task } = run.claim;
    this.#run = run;
    this.#db = db;
    this.#graph = graph;
    this.#suspensions = suspensions;
    this.#keptState = new KeptState(run, db, graph.compiled);
    this.#nodeEnds = new NodeEnds(run);
    this.#use = task.parentId === null ? "state" : "replay";
    this.saver = new FleetCheckpointer({
      owner: task,
      stateOf: this.#use === "state" ? task.agent : undefined,
      read: (query) => run.read(query(db)),
      pieces: run.journal.pieces,
      refuse: (error) => run.stop(error),
      latest: (_thread, namespace) => this.#latest(namespace),
      loaded: async (tuple) => {
        this.#known.add(tuple.checkpoint.id);
        const incompatibility = graph.checkResumable(tuple);
        if (incompatibility) await run.holdForOtherCode(incompatibility);
      },
      addCheckpoint: (rows, about) => this.#addCheckpoint(rows, about),
      addWrite: (row, channel, graphTask) => this.#addWrite(row, channel, graphTask),
      flush: async (namespace) => {
        if (namespace === undefined || this.#written.has(namespace)) await run.save();
      },
    });
  }

  async begun(): Promise<boolean> {
    this.#resumedFrom ??= this.#run.claim.resumed ? this.#findOwn("") : Promise.resolve(undefined);
    return (await this.#resumedFrom) !== undefined;
  }

  unseenTurns(): Promise<Turn[]> {
    return this.#keptState.unseenTurns();
  }

  interrupted(): Promise<Interrupted[]> {
    return this.#run.read(findInterrupted(this.#db, this.#run.claim.task.scope));
  }

  async beforeEffect(): Promise<void> {
    const leadingHere = Object.values(checkpointsLeadingHere());
    const allKnown = (): boolean => leadingHere.every((id) => this.#known.has(id));
    // LangGraph starts the first node without waiting for the checkpoint of the graph's input.
    if (!allKnown()) await setImmediate();
    await this.#run.save();
    if (allKnown()) return;
    const message =
      "A tool with an effect was called in a graph that the fleet does not checkpoint, so a crash could repeat it. " +
      "Compile the subgraph with no checkpointer option, and invoke it with the node's config";
    await this.#run.stop(new TaskError(message, { code: "unsafe_call" }));
  }

  complete(): Promise<void> {
    return this.#keptState.complete();
  }

  /** The id of the checkpoint that a namespace goes on from: this task's own if it has one, and else the conversation's. */
  async #latest(namespace: string): Promise<string | undefined> {
    if (this.#written.has(namespace)) return this.#findOwn(namespace);
    if (namespace === "" && (await this.begun())) return this.#resumedFrom;
    const own = namespace !== "" && this.#run.claim.resumed ? await this.#findOwn(namespace) : undefined;
    if (own !== undefined || isPerCall(namespace)) return own;
    return this.#keptState.checkpointIn(namespace);
  }

  #findOwn(namespace: string): Promise<string | undefined> {
    return this.#run.read(findLatest(this.#db, this.#run.claim.task.scope, namespace));
  }

  async #addCheckpoint(rows: PendingRow[], about: { id: string; namespace: string; isInput: boolean }): Promise<void> {
    const run = this.#run;
    await this.#nodeEnds.allStored();
    if (this.#suspensions.haltsGraph(about.namespace)) {
      // A step has ended although a pause was thrown in it. If the call that paused had lost a `Promise.race`, the race
      // swallowed the exception through no fault of the code, and the run pauses as a function's would. Otherwise a
      // node caught it.
      run.noteWentOn();
      const { allOvertaken, allInTools } = this.#suspensions;
      await (allOvertaken || allInTools ? run.pauseWhenQuiet() : run.stop(pauseCaught()));
    }
    for (const row of rows) run.journal.add(row, this.#use);
    this.#known.add(about.id);
    this.#written.add(about.namespace);
    if (this.#graph.everyStep && !about.isInput) await run.save();
  }

  #addWrite(row: PendingRow, channel: string, graphTask: string | undefined): void {
    const run = this.#run;
    const isPause = channel === INTERRUPT || channel === RESUME;
    if (!isPause && graphTask && this.#suspensions.leaving.has(graphTask)) return void run.stop(pauseCaught());
    // The node has caught a pause and returned. If its result were stored, a retry of the task would take the node for
    // done, and go on although nobody was asked.
    if (!isPause && graphTask && this.#suspensions.haltsTask(graphTask)) {
      this.#suspensions.wasCaught = true;
      return;
    }
    // It has stopped, and so cannot pass a review by.
    if (channel === INTERRUPT && graphTask) run.history.timeline(graphTask).unbind(REVIEW_KEY);
    const add = (): void => {
      // Interrupts and their answers are stored only with the pause. If a crash left them stored without it, the next
      // run would give the answer again, and LangGraph would hand that to the node's next question.
      run.journal.add(row, isPause ? "pause" : this.#use);
      if (this.#graph.everyStep) run.journal.saveSoon();
    };
    if (!graphTask || channel in WRITES_IDX_MAP) return add();
    this.#suspensions.returned.add(graphTask);
    this.#nodeEnds.add(graphTask, add);
  }
}
