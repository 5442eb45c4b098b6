import type { AgentContext } from "../../../sdk/index.ts";
import type { Combinator } from "../history/races.ts";
import type { Run } from "../run/run.ts";
import { frames } from "./frame.ts";

const COMBINATORS = ["race", "any", "all"] as const;
const CALLS = ["call", "ask", "sleep", "waitFor", "delegate", "map", "step"] as const;

let watchedRuns = 0;
let restore: (() => void)[] = [];

/** Shows a run the races of its code. The process has the language's own combinators whenever no run needs that. */
export function watchRaces({ waits: { races }, outcome }: Run, context: AgentContext): void {
  if (!races) return;
  for (const name of CALLS) {
    const call: (...given: never[]) => Promise<unknown> = Reflect.get(context, name);
    Reflect.set(context, name, (...given: never[]) => races.follow(call(...given)));
  }
  if (watchedRuns++ === 0) restore = COMBINATORS.map(wrap);
  void outcome.then(() => {
    if (--watchedRuns === 0) for (const each of restore) each();
  });
}

function wrap(name: (typeof COMBINATORS)[number]): () => void {
  const original: Combinator = Reflect.get(Promise, name);
  function watched(this: unknown, entrants: Iterable<unknown>): Promise<unknown> {
    const run = frames.getStore()?.run;
    const races = this === Promise && !run?.over && run?.waits.races;
    return races ? races.combine(original, entrants) : original.call(this, entrants);
  }
  Reflect.set(Promise, name, watched);
  return () => Reflect.set(Promise, name, original);
}
