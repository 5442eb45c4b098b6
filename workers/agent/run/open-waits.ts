import { z } from "zod";
import { TaskError, type Agent } from "../../../sdk/index.ts";
import type { NewWait, RunOutcome, StoredWait } from "../../../shared/tasks/index.ts";
import { describePause } from "../history/divergence.ts";
import type { Entry, OpenWait } from "../history/entry.ts";
import { Races } from "../history/races.ts";
import { noteAt, type StoredState } from "../history/stored-state.ts";
import { outlivesStep, type StoppedCall } from "../history/stopped-call.ts";
import type { Timeline } from "../history/timeline.ts";
import type { RowUse } from "./journal.ts";

const WATCHED_NOTE = "races";
/** How many waits in a row a branch may have once its code has returned. One that loops would never let the task end. */
const MAX_ROUNDS = 100;

const dueNote = (key: string): string => `due/${key}`;

interface RunState {
  readonly agent: Agent;
  readonly stored: StoredState;
  readonly over: boolean;
  runAgain(): Promise<void>;
  note(key: string, value: unknown, use: RowUse): void;
}

/**
 * The waits that a run has met, and which of them its code still needs. That takes watching the code's races from its
 * start, which only a task that has waited before pays for. A first run that turns out to need it is made again.
 */
export class OpenWaits {
  /** Set if this run is watched. */
  readonly races: Races | undefined;
  readonly #run: RunState;
  /** The fleet's own loop, which runs an instructed agent, has no races and awaits all that it begins. */
  readonly #hasOwnCode: boolean;
  readonly #open = new Set<string>();
  readonly #added = new Map<string, NewWait>();

  constructor(run: RunState, { isReplay }: { isReplay: boolean }) {
    const { agent, stored } = run;
    this.#run = run;
    this.#hasOwnCode = Boolean(agent.run ?? agent.graph);
    const isWatched = isReplay || stored.waits.size > 0 || stored.steps.has(WATCHED_NOTE);
    this.races = this.#hasOwnCode && isWatched ? new Races() : undefined;
  }

  get size(): number {
    return this.#open.size + this.#added.size;
  }

  get firstAdded(): NewWait | undefined {
    return this.#added.values().next().value;
  }

  add(wait: OpenWait): void {
    if (typeof wait === "string") this.#open.add(wait);
    else this.#added.set(wait.key, wait);
  }

  clear(): void {
    this.#open.clear();
    this.#added.clear();
  }

  /** What is left of the timeout of a wait for a signal that has been closed for a while, after it lost a race. */
  timeLeft(key: string): number | undefined {
    const dueAt = z
      .number()
      .optional()
      .parse(noteAt(this.#run.stored, dueNote(key))?.value);
    return dueAt === undefined ? undefined : Math.max(0, Math.ceil(dueAt - Date.now()));
  }

  /** Judges a node's calls for good, before a pause is thrown through the code that awaits them. */
  async judgeBeforeThrow({ stopped }: Timeline, key: string): Promise<void> {
    if (stopped.get(key)?.isThrown) return;
    if (this.races) await this.#judge([...stopped.values()]);
    for (const call of stopped.values()) call.isThrown = true;
  }

  /** How the run pauses. A wait for a signal that has lost a race is closed, or it would take what nothing reads. */
  async pause(timelines: Timeline[]): Promise<RunOutcome> {
    const signals = timelines.flatMap((timeline) =>
      [...timeline.stopped.values()].filter(
        (call) => this.#waitOf(call)?.kind === "signal" && (this.races ?? timeline.isOvertaken(call.key)),
      ),
    );
    await this.#judge(signals);
    const losers = signals.filter((call) => call.hasLost && this.#isOpen(call));
    // With nothing else open, the code is at work of its own, and may come back to them.
    for (const { key } of losers.length < this.size ? losers : []) this.#close(key);
    const abandoned = [...this.#run.stored.waits.values()]
      .filter(({ kind, state }) => (kind === "sleep" || kind === "signal" || kind === "limit") && state === "pending")
      .flatMap(({ id }) => (this.#open.has(id) ? [] : id));
    return { type: "pause", open: [...this.#open], added: [...this.#added.values()], abandoned };
  }

  /**
   * For code that has returned: the waits that must end before it counts as ended. They are those of the branches that
   * nobody awaited, and that have lost no race. This may end the run, and it throws if they cannot be finished.
   */
  async owed(timeline: Timeline): Promise<OpenWait[]> {
    const { stopped, heldBack } = timeline;
    const calls = await this.#unawaited([...stopped.values()].filter(({ wait }) => !wait || !heldBack.has(wait)));
    const [first] = calls;
    if (!first) return [...heldBack];
    const inStep = calls.find(outlivesStep);
    if (inStep) throw this.#notAwaitedInStep(inStep);
    // The loser of a race that was made by hand may look like this, and its signal may never come.
    if (heldBack.size === 0 && calls.every(({ isEndless }) => isEndless))
      throw this.#notAwaited(first, "The code has ended, and that wait has no timeout");
    if (timeline.roundsSinceReturn > MAX_ROUNDS)
      throw this.#notAwaited(first, `Its branch has waited ${MAX_ROUNDS} times since the code ended`);
    // A call that was cut off has no wait. The next run comes to it with time to spare.
    if (calls.some(({ wait }) => !wait)) await this.#run.runAgain();
    return [...heldBack, ...calls.flatMap(({ wait }) => wait ?? [])];
  }

  /** For a step whose code has returned. That code never runs again, so a wait that it has left could lead to nothing. */
  async requireAwaited({ stopped }: Timeline, step: Entry): Promise<void> {
    const [call] = await this.#unawaited(step.inner.flatMap(({ key }) => stopped.get(key) ?? []));
    if (call) throw this.#notAwaitedInStep(call);
  }

  async #unawaited(calls: StoppedCall[]): Promise<StoppedCall[]> {
    if (!this.#hasOwnCode) return [];
    await this.#judge(calls);
    return this.#run.over ? [] : calls.filter(({ hasLost }) => !hasLost);
  }

  async #judge(calls: StoppedCall[]): Promise<void> {
    if (calls.length === 0 || this.#run.over) return;
    if (!this.races) {
      this.#run.note(WATCHED_NOTE, undefined, "replay");
      return this.#run.runAgain();
    }
    const hasLost = this.races.judge();
    for (const call of calls) if (!call.isThrown) call.hasLost = await hasLost(call.resolve);
  }

  #isOpen({ key, wait }: StoppedCall): boolean {
    return typeof wait === "string" ? this.#open.has(wait) : this.#added.has(key);
  }

  #close(key: string): void {
    const stored = this.#run.stored.waits.get(key);
    this.#added.delete(key);
    if (!stored) return;
    this.#open.delete(stored.id);
    if (stored.settledAt) this.#run.note(dueNote(key), stored.settledAt * 1000, "pause");
  }

  #waitOf({ key, wait }: StoppedCall): NewWait | StoredWait | undefined {
    return typeof wait === "string" ? this.#run.stored.waits.get(key) : wait;
  }

  #notAwaitedInStep(call: StoppedCall): TaskError {
    return this.#notAwaited(call, "The step around it has ended");
  }

  #notAwaited(call: StoppedCall, why: string): TaskError {
    const wait = this.#waitOf(call);
    const what = wait ? `to ${describePause(wait)}` : `"${call.key}"`;
    const message = `Nothing awaits the call ${what}. ${why}. Await it, or give it to Promise.race if it may be dropped`;
    return new TaskError(message, { code: "unawaited_wait" });
  }
}
