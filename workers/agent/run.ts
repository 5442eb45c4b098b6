import { setImmediate } from "node:timers/promises";
import type { Agent, AgentRequest } from "../../sdk/index.ts";
import { isDatabaseOutage } from "../../shared/db/postgres.ts";
import type { Claim } from "../../shared/tasks/claim.ts";
import type { NewWait } from "../../shared/tasks/pause.ts";
import { LeaseLost } from "../../shared/tasks/refusal.ts";
import type { Calls } from "../../shared/tasks/rows.ts";
import { writeRun, type RunOutcome } from "../../shared/tasks/run-writes.ts";
import { insertStep } from "../../shared/tasks/tables.ts";
import { Journal, type RowUse } from "./journal.ts";
import { Recorder } from "./recorder.ts";
import { databaseOutage, outcomeOfError } from "./run-failure.ts";
import type { RunMemory } from "./run-memory.ts";
import type { Runtime } from "./runtime.ts";

/** What a call gives the agent's code once its run is over. An error could be caught, and acted on. */
export function never(): Promise<never> {
  return new Promise(() => {});
}

export interface RunStart {
  runtime: Runtime;
  agent: Agent;
  claim: Claim;
  request: AgentRequest;
  memory: RunMemory;
}

/** One try at a task, under one lease. The first outcome that is reached is the one that counts. */
export class Run {
  readonly runtime: Runtime;
  readonly agent: Agent;
  readonly claim: Claim;
  readonly request: AgentRequest;
  readonly memory: RunMemory;
  readonly journal: Journal;
  readonly recorder: Recorder;
  /** Null if the lease was lost, and nothing more may be written. */
  readonly outcome: Promise<RunOutcome | null>;

  readonly #abort = new AbortController();
  readonly #open = new Set<string>();
  readonly #added = new Map<string, NewWait>();
  #settle: (outcome: RunOutcome | null) => void = () => {};
  #over = false;
  #busy = 0;
  #whenIdle: (() => void)[] = [];

  constructor({ runtime, agent, claim, request, memory }: RunStart) {
    this.runtime = runtime;
    this.agent = agent;
    this.claim = claim;
    this.request = request;
    this.memory = memory;
    this.outcome = new Promise((resolve) => (this.#settle = resolve));
    this.journal = new Journal(
      (progress, outcome) => writeRun(runtime.store, claim.task, claim.lease, progress, outcome),
      (error) => void this.stop(error),
    );
    this.recorder = new Recorder(this.journal, claim.task.updatedAt);
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  get over(): boolean {
    return this.#over;
  }

  /** Whether some call has met a wait that is still open. */
  get waiting(): boolean {
    return this.#open.size + this.#added.size > 0;
  }

  end(outcome: RunOutcome | null): void {
    if (this.#over) return;
    this.#over = true;
    this.journal.close();
    this.recorder.close(outcome);
    this.#settle(outcome);
    // An abort costs an exception and its stack, which the common case can do without.
    const nothingLeft = outcome?.type === "end" && outcome.state === "completed";
    if (!nothingLeft) this.#abort.abort();
  }

  /** Ends the run for a cause that the agent's code must not catch. */
  stop(cause: unknown): Promise<never> {
    this.end(cause instanceof LeaseLost ? null : outcomeOfError(cause));
    return never();
  }

  /** Ends the run once its calls in flight have settled, so that none is made twice or cut off unseen. */
  async endWhenIdle(outcome: () => RunOutcome): Promise<void> {
    while (this.#busy > 0) await new Promise<void>((resolve) => this.#whenIdle.push(resolve));
    this.end(outcome());
  }

  /** Like `endWhenIdle`, but first lets the code that a settled call woke make its next call. */
  async endWhenQuiet(outcome: () => RunOutcome): Promise<void> {
    do {
      if (this.#busy > 0) await new Promise<void>((resolve) => this.#whenIdle.push(resolve));
      await setImmediate();
    } while (this.#busy > 0);
    this.end(outcome());
  }

  /** Counts a call as in flight until the returned function is first called. */
  hold(): () => void {
    this.#busy++;
    let held = true;
    return () => {
      if (!held) return;
      held = false;
      if (--this.#busy === 0) for (const wake of this.#whenIdle.splice(0)) wake();
    };
  }

  /** Notes that the run needs this wait: one that is stored, by its id, or one to store with the pause. */
  waitFor(wait: string | NewWait): void {
    if (typeof wait === "string") this.#open.add(wait);
    else this.#added.set(wait.key, wait);
  }

  pause(): RunOutcome {
    return { type: "pause", open: [...this.#open], added: [...this.#added.values()] };
  }

  remember(key: string, value: unknown, use: RowUse): void {
    const { scope, tenant, rootId } = this.claim.task;
    this.memory.steps.set(key, { value });
    this.journal.add(insertStep({ scope, key, tenant, rootId, value: { value } }), use);
  }

  /** Stores all that the run has decided so far. */
  async save(): Promise<void> {
    await this.journal.save().catch((error: unknown) => this.stop(error));
    if (this.#over) await never();
  }

  /** Under a budget, resolves once a call is paid for. One with a `key` is paid for once, however many runs make it. */
  async pay(call: keyof Calls, key?: string): Promise<void> {
    const name = key === undefined ? undefined : `paid/${key}`;
    if (!this.claim.budget || (name && this.memory.steps.has(name))) return;
    const { scope, tenant, rootId } = this.claim.task;
    const receipt = name ? insertStep({ scope, key: name, tenant, rootId, value: {} }) : undefined;
    await this.journal.pay(call, receipt).catch((error: unknown) => this.stop(error));
    if (this.#over) await never();
  }

  /** A read of the fleet's own tables, whose outage is not the agent's failure. */
  read<Result>(reading: Promise<Result>): Promise<Result> {
    return reading.catch((error: unknown) => this.stop(isDatabaseOutage(error) ? databaseOutage(error) : error));
  }
}
