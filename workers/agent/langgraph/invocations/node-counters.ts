import { AsyncLocalStorage } from "node:async_hooks";
import { interrupt } from "@langchain/langgraph";
import { z } from "zod";
import {
  CALL_COUNTER,
  INTERRUPT_COUNTER,
  NO_INTERRUPT_YET,
  RESUME_VALUES,
  SUBGRAPH_COUNTER,
} from "../../../../shared/checkpoints/index.ts";
import { fingerprint } from "../../../../shared/db/index.ts";
import type { Frame } from "../../context/frame.ts";
import { noteAt } from "../../history/stored-state.ts";
import type { Run } from "../../run/run.ts";
import { currentNode, nodeConfig, type Scratchpad } from "../node-config.ts";
import { saverIn } from "./invocations.ts";

// LangGraph knows a node's interrupts, subgraphs and tasks by counting them, since it expects all of the node's code to
// run again, in the same order. An adopted tool waits for its gate, and once it has a result it does not run at all.
// Other code would then take its numbers, and be given its answer or its subgraph's state. So a node that calls such a
// tool has its counters taken over here.

const CHILD_COUNTERS = [SUBGRAPH_COUNTER, CALL_COUNTER] as const;
const Counts = z.partialRecord(z.enum(CHILD_COUNTERS), z.number());
type Counts = z.infer<typeof Counts>;
type Counters = Partial<Pick<Scratchpad, typeof INTERRUPT_COUNTER | keyof Counts>>;

interface CountedCall {
  scratchpad: Scratchpad;
  /** The tool's name, and which of the node's calls to it this is. */
  name: string;
  /** The number of its last `interrupt()`. */
  asked: number;
  /** Its own counters, unless it shares the node's. */
  own: Counts | undefined;
  /** Where it has left the node's. */
  moved: Counts;
}

export interface Counting {
  /** Runs the tool's code. */
  run<Result>(code: () => Promise<Result>): Promise<Result>;
  /** Resolves once all is stored that a later run needs in order to leave the code out. */
  stored(): Promise<unknown>;
  /** Once the call has its outcome, leaves the node's counters as its code did, in whichever run that was. */
  catchUp(): void;
}

const calls = new AsyncLocalStorage<CountedCall>();
const takenOver = new WeakSet<Scratchpad>();

/** Must be called as soon as the tool is invoked, before any code beside it has had its turn. */
export function countApart({ run, flow }: Frame, tool: string): Counting {
  const node = currentNode();
  if (!node) return { run: (code) => code(), stored: async () => {}, catchUp() {} };
  const { scratchpad, namespace } = node;
  const { uses } = flow.place();
  const next = (what: string): number => uses.set(what, (uses.get(what) ?? 0) + 1).get(what) ?? 0;
  // A call inside another is counted apart, since it is not made once that one has its result.
  const path = `${callIn(scratchpad)?.name ?? ""}/${tool}`;
  const name = `${path}/${next(`adopted${path}`)}`;
  const isFirst = next("adopted") === 1;
  const noteKey = `counted/${fingerprint([namespace, name])}`;
  takeOver(run, scratchpad, namespace);
  let hasMoved = false;

  return {
    async run(code) {
      // The first call keeps LangGraph's numbers, under which a subgraph with a checkpointer of its own finds its state.
      // Each of the others has a range to itself.
      const start = Buffer.from(fingerprint(name), "base64url").readUInt32BE() * 1_000;
      const own = isFirst ? undefined : { [SUBGRAPH_COUNTER]: start, [CALL_COUNTER]: start };
      const call: CountedCall = { scratchpad, name, asked: NO_INTERRUPT_YET, own, moved: {} };
      try {
        return await calls.run(call, code);
      } finally {
        hasMoved = Object.keys(call.moved).length > 0 && !run.over;
        if (hasMoved) run.note(noteKey, call.moved, "replay");
      }
    },

    stored: async () => hasMoved && Promise.race([run.save(), run.outcome]),

    catchUp() {
      const moved = Counts.parse(noteAt(run.stored, noteKey)?.value ?? {});
      for (const counter of CHILD_COUNTERS) scratchpad[counter] = Math.max(scratchpad[counter], moved[counter] ?? 0);
    },
  };
}

function callIn(scratchpad: Scratchpad): CountedCall | undefined {
  const call = calls.getStore();
  return call?.scratchpad === scratchpad ? call : undefined;
}

function takeOver(run: Run, scratchpad: Scratchpad, namespace: string): void {
  if (takenOver.has(scratchpad)) return;
  takenOver.add(scratchpad);
  // Where an earlier try has left the numbers is settled first, since it is no tool's doing.
  const config = nodeConfig() ?? {};
  saverIn(config)?.host.retries.watch(config);
  // These are the node's counters as they were, with whatever else is watching them.
  const shared = Object.defineProperties<Counters>({}, Object.getOwnPropertyDescriptors(scratchpad));
  for (const counter of CHILD_COUNTERS) {
    Object.defineProperty(scratchpad, counter, {
      get: () => (callIn(scratchpad)?.own ?? shared)[counter],
      set(count: number) {
        const call = callIn(scratchpad);
        (call?.own ?? shared)[counter] = count;
        if (call && !call.own) call.moved[counter] = count;
      },
    });
  }
  giveAnswersToAskers(run, scratchpad, shared, namespace);
}

/** Notes who asks each question, and gives each `interrupt()` the number of its own asker's next answer. */
function giveAnswersToAskers(run: Run, scratchpad: Scratchpad, shared: Counters, namespace: string): void {
  const answers = scratchpad[RESUME_VALUES];
  const askerKey = (number: number): string => `asker/${fingerprint([namespace, number])}`;
  const taken = new Set(Array.from({ length: scratchpad[INTERRUPT_COUNTER] + 1 }, (_, number) => number));
  let forced: number | undefined;

  function numberFor(asker: string | null): number {
    const isOwn = (number: number): boolean =>
      (noteAt(run.stored, askerKey(number)) ?? { value: asker }).value === asker;
    const found = answers.findIndex((_, number) => !taken.has(number) && isOwn(number));
    const number = found < 0 ? answers.length : found;
    // Of the questions that one run of a node asks, the first is put to the person.
    if (found < 0 && !taken.has(number) && !run.stored.steps.has(askerKey(number))) {
      run.note(askerKey(number), asker, "pause");
    }
    taken.add(number);
    return number;
  }

  /** LangGraph keeps a node's answers up to the one that was taken last, so this takes the last of all once more. */
  function keepAnswers(): void {
    if (answers.length === 0) return;
    forced = answers.length - 1;
    try {
      interrupt(null);
    } finally {
      forced = undefined;
    }
  }

  Object.defineProperty(scratchpad, INTERRUPT_COUNTER, {
    get: () => forced ?? callIn(scratchpad)?.asked ?? shared[INTERRUPT_COUNTER],
    set(count: number) {
      if (forced !== undefined) return;
      if (count === NO_INTERRUPT_YET) {
        taken.clear();
        shared[INTERRUPT_COUNTER] = count;
        return;
      }
      const call = callIn(scratchpad);
      const number = numberFor(call?.name ?? null);
      if (call) call.asked = number;
      // A tool's question stops its node, but not the tools beside it.
      if (!call || number === answers.length) shared[INTERRUPT_COUNTER] = number;
      queueMicrotask(keepAnswers);
    },
  });
  keepAnswers();
}
