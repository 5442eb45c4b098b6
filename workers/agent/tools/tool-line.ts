import { v7 } from "uuid";
import type { Tool } from "../../../sdk/index.ts";
import type { NewWait, StoredWait } from "../../../shared/tasks/index.ts";
import type { CallMeta } from "../../../shared/tools/index.ts";
import type { Busy, ToolReply } from "./tool-client.ts";

/** For this long after a task has come to the front of a line, its further calls need not join the line again. */
const TURN_MS = 1_000;
const PROBE_MS = 1_000;

/** The wait that is the task's place in line: a stored one by its id, or one to store with the pause. */
export interface InLine {
  status: "in-line";
  wait: string | NewWait;
}

type Served = Exclude<ToolReply, Busy>;

/** It never rejects. */
export type Send = (turn: CallMeta["turn"]) => Promise<ToolReply>;

interface Pending {
  key: string;
  number: number;
  send: Send;
  resolve(answer: Served | InLine): void;
}

/**
 * One run's calls to one tool that has limits. Each run that is woken replays all the task's history, so a thousand
 * parallel calls must not each wake it. They go through here a few at a time, each as an earlier one ends. Only when the
 * run has none in flight, and is refused another, does it take a place in the tool's line, which stands for them all.
 */
export class ToolLine {
  readonly #over: AbortSignal;
  readonly #name: string;
  readonly #concurrency: number;
  /** How many calls could begin at once, if nobody else were calling. */
  readonly #burst: number;
  readonly #probeMs: number;
  readonly #stored: StoredWait | undefined;
  readonly #queue: Pending[] = [];
  #calls = 0;
  #inFlight = 0;
  /** The wait by which the task was called from the line. */
  readonly #ticket: string | undefined;
  #turnEndsAt: number | undefined;
  /** When the task arrived, if it has been refused and not served since. */
  #since: number | undefined;
  #inLine: InLine | undefined;
  #probing: NodeJS.Timeout | undefined;

  constructor({ name, concurrency = Infinity, rateLimit }: Tool, waits: Iterable<StoredWait>, over: AbortSignal) {
    const own = [...waits].flatMap((wait) => (wait.kind === "limit" && wait.request.name === name ? wait : []));
    const called = own.findLast(({ state }) => state !== "pending");
    this.#over = over;
    this.#name = name;
    this.#concurrency = concurrency;
    this.#burst = Math.min(concurrency, rateLimit?.max ?? Infinity);
    this.#probeMs = Math.min(PROBE_MS, rateLimit?.perMs ?? Infinity);
    this.#stored = own.find(({ state }) => state === "pending");
    this.#ticket = called?.id;
    this.#since = called?.request.since;
    over.addEventListener("abort", () => {
      this.#queue.length = 0;
      this.#stopProbing();
    });
  }

  call(key: string, send: Send): Promise<Served | InLine> {
    return new Promise((resolve) => {
      if (this.#inLine) return resolve(this.#inLine);
      this.#queue.push({ key, number: ++this.#calls, send, resolve });
      this.#sendMore(this.#queue.length === 1 && this.#inFlight < this.#burst ? 1 : 0);
    });
  }

  #sendMore(count: number): void {
    for (const call of this.#queue.splice(0, Math.min(count, this.#concurrency - this.#inFlight)))
      void this.#send(call);
    // While its own calls are long, others' may end, or the window move on.
    if (this.#queue.length > 0) this.#probing ??= setInterval(() => this.#sendMore(this.#burst), this.#probeMs);
    else this.#stopProbing();
  }

  #stopProbing(): void {
    clearInterval(this.#probing);
    this.#probing = undefined;
  }

  async #send(call: Pending): Promise<void> {
    const sentAt = performance.now();
    const ticket = this.#ticket;
    if (ticket) this.#turnEndsAt ??= sentAt + TURN_MS;
    const hasTurn = sentAt < (this.#turnEndsAt ?? 0);
    this.#inFlight++;
    const reply = await call.send(hasTurn ? { ticket } : undefined);
    this.#inFlight--;
    if (this.#over.aborted) return;
    if (reply.status === "busy") return this.#refused(call, reply);
    this.#turnEndsAt ??= sentAt + TURN_MS;
    this.#since = undefined;
    call.resolve(reply);
    // One takes the place that was freed, and one finds out whether there is more room.
    this.#sendMore(2);
  }

  #refused(call: Pending, { since }: Busy): void {
    const next = this.#queue.findIndex(({ number }) => number > call.number);
    this.#queue.splice(next < 0 ? this.#queue.length : next, 0, call);
    this.#since ??= since;
    if (this.#inFlight === 0) {
      // A call may wait more than once, and its own key may be that of its approval.
      const key = `${call.key}#limit-${v7()}`;
      const request = { name: this.#name, since: this.#since };
      this.#inLine = { status: "in-line", wait: this.#stored?.id ?? { kind: "limit", key, fingerprint: "", request } };
      for (const waiting of this.#queue.splice(0)) waiting.resolve(this.#inLine);
    }
    this.#sendMore(0);
  }
}
