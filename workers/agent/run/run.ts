import type { Agent, AgentRequest, Failure, Tool } from "../../../sdk/index.ts";
import type { Backend } from "../../../shared/backend.ts";
import { isDatabaseOutage, type PendingRow, type Queryable } from "../../../shared/db/index.ts";
import { LeaseLost } from "../../../shared/errors.ts";
import { PieceWriter } from "../../../shared/large-values/index.ts";
import type { Log } from "../../../shared/log.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { putStep, type Calls, type Claim, type RunOutcome } from "../../../shared/tasks/index.ts";
import { Activity, lingerFor } from "../history/activity.ts";
import { describePause, divergence, passedOver } from "../history/divergence.ts";
import { bareRow, type Entry, type OpenWait } from "../history/entry.ts";
import { History } from "../history/history.ts";
import { graphTaskOf } from "../history/keys.ts";
import type { StoredState } from "../history/stored-state.ts";
import type { Timeline, TimelineHost } from "../history/timeline.ts";
import type { Downloader } from "../models/files/fetch-file.ts";
import type { ToolClient } from "../tools/tool-client.ts";
import { ToolLine } from "../tools/tool-line.ts";
import { Journal, type RowUse } from "./journal.ts";
import { OpenWaits } from "./open-waits.ts";
import { Recorder } from "./recorder.ts";
import { databaseOutage, outcomeOfError } from "./run-failure.ts";
import { UncaughtErrors } from "./uncaught-errors.ts";

/**
 * What a call gives the agent's code once its run is over: a promise that never settles. If the call threw instead, the
 * code could catch that and go on acting for a task that it no longer holds.
 */
export function never(): Promise<never> {
  return new Promise(() => {});
}

/** What a run needs from outside itself. All the runs of one worker share it. */
export interface Runtime extends Pick<Backend, "store" | "registry"> {
  settings: Omit<Settings, "databaseUrl" | "redisUrl">;
  log: Log;
  tools: ToolClient;
  /** Says that the line of a tool with limits may be able to move. A replay has no lines. */
  advanceLine?(tool: string): void;
  download: Downloader;
  /** Names the code that this process has loaded. */
  build: string;
}

export interface RunStart {
  runtime: Runtime;
  agent: Agent;
  claim: Claim;
  request: AgentRequest;
  stored: StoredState;
  /** Left out for a run whose store is in memory. */
  db?: Queryable;
}

/** One try at a task, under one lease. The first outcome that is reached is the one that counts. */
export class Run {
  readonly runtime: Runtime;
  readonly agent: Agent;
  readonly claim: Claim;
  readonly request: AgentRequest;
  /** The request as the agent's own code sees it, with its data parsed by `accepts`. */
  accepted: AgentRequest;
  /** Whether code may yet take something out of what a model says, so that no event may show that or its sources. */
  isGuarded = false;
  /** The namespaces of the tools in which that holds, since they run an agent with a guard of its own. */
  readonly guardedTools = new Set<string>();
  readonly stored: StoredState;
  /** Names the code that is running: the process's build, and the agent's version within it. */
  readonly build: string;
  readonly history: History;
  readonly waits: OpenWaits;
  readonly activity = new Activity();
  /** By name, for the tools with limits that it has called or has waited for. */
  readonly lines = new Map<string, ToolLine>();
  readonly uncaught: UncaughtErrors;
  readonly journal: Journal;
  readonly recorder: Recorder;
  /** Null if the lease was lost, and nothing more may be written. */
  readonly outcome: Promise<RunOutcome | null>;
  /** Resolves if the code goes on after it was taken to be waiting, with how much later that was. */
  readonly wentOn: Promise<number>;

  readonly #abort = new AbortController();
  #settle: (outcome: RunOutcome | null) => void = () => {};
  #tellWentOn: (lateMs: number) => void = () => {};
  #waitingSince: number | undefined;
  #over = false;
  #concluding = false;
  #closing = false;
  #pausing = false;

  constructor({ runtime, agent, claim, request, stored, db }: RunStart) {
    this.runtime = runtime;
    this.agent = agent;
    this.claim = claim;
    this.request = request;
    this.accepted = request;
    this.stored = stored;
    this.outcome = new Promise((resolve) => (this.#settle = resolve));
    this.wentOn = new Promise((resolve) => (this.#tellWentOn = resolve));
    this.build = claim.terms.build;
    const pacedNote = `paced/${this.build}`;
    const host: TimelineHost = {
      activity: this.activity,
      build: this.build,
      over: () => this.#over,
      paced: stored.steps.has(pacedNote),
      replayPaced: () => {
        if (!this.#over) this.note(pacedNote, undefined, "replay");
        this.end({ type: "release" });
      },
    };
    this.history = new History(host, stored, agent.graph ? graphTaskOf : () => "");
    // This opens the outermost timeline now. If only a call opened it, new code that makes no call could end the task,
    // and nothing would notice the effects that it had skipped.
    this.history.timeline("");
    this.waits = new OpenWaits(this, { isReplay: !db });
    const pieces = new PieceWriter(claim.task, db);
    this.journal = new Journal(runtime.store, claim, this.history, pieces, (error) => void this.stop(error));
    this.uncaught = new UncaughtErrors(this, claim.task, runtime.log);
    this.recorder = new Recorder(this.journal, claim.task.updatedAt);
    for (const wait of stored.waits.values()) {
      const tool = wait.kind === "limit" && agent.tools?.find(({ name }) => name === wait.request.name);
      if (tool) this.lineFor(tool);
    }
  }

  lineFor(tool: Tool): ToolLine {
    const line = this.lines.get(tool.name) ?? new ToolLine(tool, this.stored.waits.values(), this.signal);
    this.lines.set(tool.name, line);
    return line;
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  get over(): boolean {
    return this.#over;
  }

  /** Whether the run is about to end, so that nothing new may begin. */
  get closing(): boolean {
    return this.#closing;
  }

  /** Whether some call has met a wait that is still open. */
  get waiting(): boolean {
    return this.waits.size > 0;
  }

  end(outcome: RunOutcome | null): void {
    if (this.#over) return;
    this.#over = true;
    this.journal.close();
    this.recorder.close(outcome);
    this.#settle(outcome);
    // Aborting builds an exception with a stack trace. A run that completed has nothing left to stop, and skips that
    // cost.
    const nothingLeft = outcome?.type === "end" && outcome.state === "completed";
    if (!nothingLeft) this.#abort.abort();
  }

  /** Ends the run for a cause that the agent's code must not catch. */
  stop(cause: unknown): Promise<never> {
    this.end(cause instanceof LeaseLost ? null : outcomeOfError(cause));
    return never();
  }

  /** Ends the run because its code disagrees with this entry of its history. */
  diverge(entry: Entry, what: string): Promise<never> {
    this.history.timelineOf(entry.key).noteDeviation();
    // If this same build wrote the entry, the code is not deterministic, and no other run would do better, so the task
    // fails. If another build wrote it, a deploy has changed the code, and the task is held until code that fits is
    // back.
    const sameCode = entry.build === this.build;
    const error = divergence(entry, what, { sameCode });
    if (!sameCode) return this.holdForOtherCode(error);
    this.end({ type: "end", state: "failed", error });
    return never();
  }

  /** Leaves the task, with all that it has, for other code. */
  holdForOtherCode(error: Failure): Promise<never> {
    this.end({ type: "hold", error, build: this.build, version: this.claim.earlierVersion });
    return never();
  }

  /** Resolves once the code has claimed every effect and wait of a timeline, and so may do something new. */
  async requireFit(timeline: Timeline, doing: string): Promise<void> {
    const unclaimed = await timeline.fit();
    if (unclaimed) await this.diverge(unclaimed, passedOver(unclaimed, doing));
    if (this.#over) await never();
  }

  /** Lets the calls in flight settle, so that none is made twice or cut off unseen, and lets no other begin. */
  close(): Promise<void> {
    this.#closing = true;
    for (const timeline of this.history.open) timeline.close();
    return this.activity.quiet();
  }

  /** Ends the run, for another that follows at once. */
  async runAgain(): Promise<void> {
    await this.close();
    this.end({ type: "release" });
  }

  /** Ends the run as the code of `timeline` has chosen to, unless that has left an error or a wait behind. */
  async conclude(doing: string, timeline: Timeline, outcome: () => RunOutcome): Promise<void> {
    this.#concluding = true;
    timeline.noteReturn();
    await this.#requireAllFit(doing);
    await lingerFor(this.activity, () => void this.close());
    if (this.#over) return;
    try {
      this.uncaught.throwIfAnyUnhandled(this.history.open);
      const owed = this.history.open.flatMap(({ heldBack }) => [...heldBack]);
      if (timeline.stopped.size > 0) owed.push(...(await this.waits.owed(timeline)));
      if (this.#over) return;
      if (owed.length === 0) return this.end(outcome());
      // The next run comes to this same end, and goes on with those branches. Any other wait has lost a race.
      this.waits.clear();
      for (const wait of owed) this.waitFor(wait);
      this.end(await this.waits.pause([]));
    } catch (error) {
      this.uncaught.threw(error);
    }
  }

  /** Pauses once the code's other branches have gone as far as they can, unless one of them ends the run. */
  pauseWhenQuiet(): Promise<never> {
    if (!this.#pausing) void this.#pause();
    this.#pausing = true;
    return never();
  }

  async #pause(): Promise<void> {
    await this.#requireAllFit(describePause(this.waits.firstAdded));
    await this.activity.quiet();
    if (!this.#concluding && !this.#closing) this.end(await this.waits.pause(this.history.open));
  }

  async #requireAllFit(doing: string): Promise<void> {
    for (const timeline of this.history.open) await this.requireFit(timeline, doing);
  }

  /** Notes that the run's pause must wait for this. */
  waitFor(wait: OpenWait): void {
    this.#waitingSince = performance.now();
    this.waits.add(wait);
  }

  noteWentOn(): void {
    if (this.#waitingSince !== undefined) this.#tellWentOn(performance.now() - this.#waitingSince);
  }

  warnOfDropped(key: string): void {
    const { traceId, id: taskId } = this.claim.task;
    this.runtime.log.warn({ traceId, taskId, key }, "a call was not made, since its agent's code had ended");
  }

  /** Notes a fact about the run that is no call's result. */
  note(key: string, value: unknown, use: RowUse): void {
    this.journal.add(this.#noteRow(key, value), use);
  }

  #noteRow(key: string, value: unknown): PendingRow {
    const { scope, tenant, rootId } = this.claim.task;
    const row = bareRow(key, { value });
    this.stored.steps.set(key, row);
    return putStep({ ...row, scope, tenant, rootId });
  }

  /** Stores all that the run has decided so far. */
  async save(): Promise<void> {
    await this.journal.save().catch((error: unknown) => this.stop(error));
    if (this.#over) await never();
  }

  /** Under a budget, resolves once a call is paid for. One with a `key` is paid for once, however many runs make it. */
  async pay(call: keyof Calls, key?: string): Promise<void> {
    const name = key === undefined ? undefined : `paid/${key}`;
    if (!this.claim.budget || (name && this.stored.steps.has(name))) return;
    const payment = name ? this.#noteRow(name, undefined) : undefined;
    await this.journal.pay(call, payment).catch((error: unknown) => this.stop(error));
    if (this.#over) await never();
  }

  /**
   * Awaits a read of the fleet's own tables. If it fails, the run ends here, and the agent's code never sees the error.
   * So a database outage uses none of the task's attempts.
   */
  read<Result>(reading: Promise<Result>): Promise<Result> {
    return reading.catch((error: unknown) => this.stop(isDatabaseOutage(error) ? databaseOutage(error) : error));
  }
}
