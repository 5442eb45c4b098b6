import type { Resolve } from "./awaiters.ts";
import type { Entry, OpenWait } from "./entry.ts";

/** A call that gets no result in this run. */
export interface StoppedCall {
  key: string;
  /** Undefined if the call was cut off, having come too long after its code had returned. */
  wait: OpenWait | undefined;
  /** Whether it waits for a signal with no timeout. */
  isEndless?: boolean;
  /** It and the steps around it. */
  within: { entry: Entry }[];
  /** Of the promise that the code awaits for it. It is never called, and serves to find out who does. */
  resolve: Resolve;
  /** Whether, when that was last looked at, it led only to races that were decided. */
  hasLost?: boolean;
  /** Whether its node has been thrown a pause, after which that cannot be looked at again. */
  isThrown?: boolean;
}

/** Whether a step around it has its result. No later run comes to such a call, since that step does not run again. */
export function outlivesStep({ within }: StoppedCall): boolean {
  return within.some(({ entry }) => entry.result);
}
