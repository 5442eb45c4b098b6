import { v7 } from "uuid";
import type { Tool } from "../../../sdk/index.ts";
import { isDatabaseOutage } from "../../../shared/db/index.ts";
import { exchangePlaces, type Grant, type PlaceNews, type PlaceRequest } from "../../../shared/tasks/index.ts";
import { hasLimits, type CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, type Call, type Later, type Place, type ToolHost, type WithPlace } from "../call.ts";

// Enforces `concurrency` and `rateLimit`. Postgres has the count, and this asks it for places and gives them back.

/**
 * How long a call may wait here. A task is called from the line a moment before its place is free, and any other waits
 * as a row. A direct call has no task to pause.
 */
const PATIENCE_MS = { inTurn: 1_000, outOfTurn: 0, direct: 5_000 };
/** Nothing tells this process of a place that another has freed. */
const POLL_MS = 15;
const RETRY_MS = 200;
const WANTED_AT_ONCE = 512;
/** The weight of the latest call in the mean length of a call. */
const SMOOTHING = 0.25;

type Services = Pick<ToolHost, "db" | "log" | "leaseMs">;

export function createLimits(services: Services): { withPlace: WithPlace; close(): Promise<void> } {
  const limiters = new Map<string, Limiter>();
  /** Code that timed out on a promise which nothing can settle never ends. Once that is collected, it cannot run. */
  const abandoned = new FinalizationRegistry<() => void>((free) => free());

  async function limited(call: Call, work: (call: Call) => Promise<CallReply>): Promise<CallReply> {
    // A direct call repeats itself from within its last attempt.
    await call.place?.leave();
    const limiter = limiters.get(call.tool.name) ?? new Limiter(services, call.tool);
    limiters.set(call.tool.name, limiter);
    const held = await limiter.take(call);
    if ("status" in held) return held;
    const place = placeFor(limiter, held, call.tool, abandoned);
    try {
      return await work({ ...call, place });
    } finally {
      // Before the reply, upon which the worker calls the next in line.
      await place.leave();
    }
  }

  return {
    withPlace: (call, work) => (hasLimits(call.tool) ? limited(call, work) : work(call)),
    async close() {
      await Promise.all(Array.from(limiters.values(), (limiter) => limiter.close()));
    },
  };
}

function placeFor(limiter: Limiter, held: Held, { kind }: Tool, abandoned: FinalizationRegistry<() => void>): Place {
  let isRunning = false;
  let hasLeft = false;
  let freeing: Promise<void> | undefined;
  const free = (): Promise<void> => (freeing ??= limiter.free(held));
  function ended(): void {
    isRunning = false;
    // A write's work goes on until its commit. Any other call has only its outcome to store, which the next need not await.
    if (hasLeft || kind !== "write") void free();
  }
  return {
    stands: () => performance.now() < held.standsUntil,
    runs(code) {
      isRunning = true;
      limiter.begin(held);
      abandoned.register(code, ended);
      code.then(ended, ended);
    },
    async leave() {
      hasLeft = true;
      if (!isRunning) await free();
    },
  };
}

interface Held {
  id: string;
  tenant: string;
  /** This process's times. Postgres keeps the place at least until `standsUntil`. */
  takenAt: number;
  standsUntil: number;
  hasBegun: boolean;
}

interface Waiter extends PlaceRequest {
  giveUpAt: number;
  signal: AbortSignal;
  resolve(answer: Held | CallReply): void;
  reject(error: unknown): void;
}

type Unsent = Pick<PlaceNews, "begun" | "withdrawn" | "freed" | "spent">;
const nothingUnsent = (): Unsent => ({ begun: [], withdrawn: [], freed: [], spent: [] });

/** One tool's places in this process. One exchange with Postgres is in flight at a time, and takes all that has gathered. */
class Limiter {
  readonly #services: Services;
  readonly #tool: Tool;
  readonly #waiters = new Set<Waiter>();
  readonly #held = new Set<Held>();
  #unsent = nothingUnsent();
  #callMs: number | null = null;
  #last: Promise<void> = Promise.resolve();
  #next: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(services: Services, tool: Tool) {
    this.#services = services;
    this.#tool = tool;
  }

  take({ caller: { tenant }, run, signal }: Call): Promise<Held | CallReply> {
    const turn = run?.turn;
    const giveUpAt = performance.now() + PATIENCE_MS[turn ? "inTurn" : run ? "outOfTurn" : "direct"];
    return new Promise((resolve, reject) => {
      const request = { id: v7(), tenant, hasTurn: turn !== undefined, ticket: turn?.ticket };
      this.#waiters.add({ ...request, giveUpAt, signal, resolve, reject });
      void this.#sync();
    });
  }

  begin(held: Held): void {
    held.hasBegun = true;
    if (!this.#tool.rateLimit) return;
    this.#unsent.begun.push(held.id);
    void this.#sync();
  }

  async free(held: Held): Promise<void> {
    this.#held.delete(held);
    const tookMs = performance.now() - held.takenAt;
    this.#callMs = tookMs * SMOOTHING + (this.#callMs ?? tookMs) * (1 - SMOOTHING);
    if (held.hasBegun && this.#tool.concurrency === undefined) return;
    this.#unsent.freed.push(held.id);
    if (!held.hasBegun) this.#unsent.withdrawn.push(held.id);
    await this.#sync();
  }

  /** The place of code that is still running is left to expire. */
  async close(): Promise<void> {
    await (this.#next ?? this.#last);
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  /** Resolves after an exchange that has all that is known now. If that fails, its news goes with a later one. */
  #sync(): Promise<void> {
    return (this.#next ??= this.#last.then(() => {
      this.#next = undefined;
      return (this.#last = this.#exchange());
    }));
  }

  async #exchange(): Promise<void> {
    clearTimeout(this.#timer);
    if (this.#closed) return;
    const { db, log, leaseMs } = this.#services;
    const sentAt = performance.now();
    const waiters = this.#nextWaiters();
    const renewed = [...this.#held].filter(({ standsUntil }) => standsUntil - sentAt < leaseMs * (2 / 3));
    const unsent = this.#unsent;
    this.#unsent = nothingUnsent();
    let delayMs: number | undefined;
    try {
      const wanted = waiters.map(({ id, tenant, hasTurn, ticket }) => ({ id, tenant, hasTurn, ticket }));
      const news = { ...unsent, wanted, renewed, holdMs: leaseMs, callMs: this.#callMs };
      const grant = await exchangePlaces(db, this.#tool, news);
      // A call that has once lost its place may no longer begin, since its start may have been forgotten.
      for (const held of renewed) {
        if (held.hasBegun || performance.now() < held.standsUntil) held.standsUntil = sentAt + leaseMs;
      }
      this.#answer(waiters, grant, sentAt);
      if (this.#waiters.size > 0) delayMs = Math.max(POLL_MS, grant.opensInMs ?? 0);
    } catch (error) {
      if (!isDatabaseOutage(error)) log.error({ err: error, tool: this.#tool.name }, "a tool's places were not stored");
      // The exchange may have committed, with places that nobody here knows of.
      const unknown = waiters.map(({ id }) => id);
      const { begun, withdrawn, freed, spent } = this.#unsent;
      this.#unsent = {
        begun: [...unsent.begun, ...begun],
        withdrawn: [...unsent.withdrawn, ...withdrawn, ...unknown],
        freed: [...unsent.freed, ...freed, ...unknown],
        spent: [...unsent.spent, ...spent],
      };
      for (const waiter of waiters) if (this.#waiters.delete(waiter)) waiter.reject(error);
      delayMs = RETRY_MS;
    }
    if (this.#held.size > 0) delayMs = Math.min(delayMs ?? Infinity, leaseMs / 6);
    if (delayMs !== undefined) this.#timer = setTimeout(() => void this.#sync(), delayMs).unref();
  }

  /** Tasks go first, so that a flood of direct calls which wait here keeps none from its answer. */
  #nextWaiters(): Waiter[] {
    for (const waiter of this.#waiters) if (waiter.signal.aborted) this.#turnAway(waiter, CUT_OFF);
    const waiters = [...this.#waiters];
    if (waiters.length <= WANTED_AT_ONCE) return waiters;
    return waiters.toSorted((a, b) => a.giveUpAt - b.giveUpAt).slice(0, WANTED_AT_ONCE);
  }

  #answer(waiters: Waiter[], grant: Grant, sentAt: number): void {
    const granted = new Set(grant.granted);
    const now = performance.now();
    for (const [index, waiter] of waiters.entries()) {
      const { id, tenant, giveUpAt } = waiter;
      if (granted.has(id)) {
        const held = { id, tenant, takenAt: now, standsUntil: sentAt + this.#services.leaseMs, hasBegun: false };
        this.#held.add(held);
        this.#waiters.delete(waiter);
        waiter.resolve(held);
      } else if (giveUpAt <= now + (grant.opensInMs ?? 0)) {
        this.#turnAway(waiter, busy(this.#tool, grant, grant.now + index / 1000));
      }
    }
  }

  #turnAway(waiter: Waiter, reply: CallReply): void {
    this.#waiters.delete(waiter);
    if (waiter.ticket === undefined) return waiter.resolve(reply);
    // Left as it is, the ticket would keep a place from the one that its task gets next.
    this.#unsent.spent.push(waiter.ticket);
    void this.#sync().then(() => waiter.resolve(reply));
  }
}

function busy({ name, concurrency, rateLimit }: Tool, { opensInMs }: Grant, busyAt: number): Later {
  const limit =
    rateLimit && (opensInMs !== null || concurrency === undefined)
      ? `${rateLimit.max} in ${rateLimit.perMs} ms`
      : `${concurrency} at once`;
  const message = `${name} is at its limit on calls, which is ${limit}, so this one was not made`;
  return { status: "later", code: "tool_busy", message, retryAfterMs: Math.ceil(opensInMs ?? 0), busyAt };
}
