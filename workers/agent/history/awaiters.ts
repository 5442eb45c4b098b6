/** The function that resolves a promise, as `new Promise` gives it. */
export type Resolve = (this: void, value: never) => void;

/**
 * The names of the async functions that are waiting for a pending promise, the nearest first. None of them is woken.
 *
 * JavaScript has no way to ask this, but V8 works it out for a stack trace. From the callback that is running, it follows
 * `await`, `then` and the functions that resolve promises. So this takes a trace in a callback that is on its way to
 * resolve the promise, and never arrives. V8 stops at a promise that is settled, or that has several listeners.
 */
export function awaitersOf(resolve: Resolve): Promise<string[]> {
  return new Promise((report) => {
    const trace = (): Promise<never> => {
      report(asyncCallers());
      return new Promise(() => {});
    };
    void Promise.resolve().then(trace).then(resolve);
  });
}

function asyncCallers(): string[] {
  // oxlint-disable-next-line typescript/unbound-method -- It is only put back.
  const { prepareStackTrace, stackTraceLimit } = Error;
  let names: string[] = [];
  try {
    Error.stackTraceLimit = Infinity;
    Error.prepareStackTrace = (_error, sites) => {
      names = sites.flatMap((site) => (site.isAsync() ? (site.getFunctionName() ?? "") : []));
    };
    // Reading the trace is what has it prepared.
    Reflect.get(new Error(), "stack");
    return names;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}
