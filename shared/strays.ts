import { AsyncLocalStorage } from "node:async_hooks";
import type { Log } from "./log.ts";

// Node ends a process for an error that nothing catches. In users' code, such an error belongs to one run or one call.

/** The run or the call whose code is executing. */
export interface StrayOwner {
  /** A callback of its code threw. */
  threw(error: unknown): void;
  /** A promise of its code has rejected with no handler. Returns what to do if one is attached after all. */
  rejected(error: unknown): () => void;
}

const owners = new AsyncLocalStorage<StrayOwner>();
const whenHandled = new WeakMap<Promise<unknown>, () => void>();
/** One for each role in this process that runs users' code. */
const logs: Log[] = [];

/** Runs `code`, and gives `owner` the stray errors of whatever that starts. */
export function owning<Result>(owner: StrayOwner, code: () => Result): Result {
  return owners.run(owner, code);
}

/** Whose code is executing, if anyone's. */
export function currentOwner(): StrayOwner | undefined {
  return owners.getStore();
}

/** Keeps stray errors from ending the process, until the returned function is called. */
export function catchStrays(log: Log): () => void {
  if (logs.push(log) === 1) listen("on");
  return () => {
    logs.splice(logs.indexOf(log), 1);
    if (logs.length === 0) listen("off");
  };
}

function listen(how: "on" | "off"): void {
  process[how]("uncaughtException", onException);
  process[how]("unhandledRejection", onRejection);
  process[how]("rejectionHandled", onHandled);
}

function onException(error: unknown): void {
  const owner = owners.getStore();
  if (owner) owner.threw(error);
  else logs[0]?.error({ err: error }, "an exception outside any run or call was not caught");
}

function onRejection(error: unknown, promise: Promise<unknown>): void {
  const owner = owners.getStore();
  if (owner) whenHandled.set(promise, owner.rejected(error));
  else logs[0]?.error({ err: error }, "a rejection outside any run or call was not handled");
}

function onHandled(promise: Promise<unknown>): void {
  whenHandled.get(promise)?.();
}
