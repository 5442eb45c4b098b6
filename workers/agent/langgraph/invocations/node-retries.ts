import { setImmediate } from "node:timers/promises";
import type { LangGraphRunnableConfig } from "@langchain/langgraph";
import { z } from "zod";
import {
  CALL_COUNTER,
  nodesIn,
  SCHEDULE_CALL,
  STORE_WRITES,
  SUBGRAPH_COUNTER,
} from "../../../../shared/checkpoints/index.ts";
import { fingerprint } from "../../../../shared/db/index.ts";
import { noteAt } from "../../history/stored-state.ts";
import type { Run } from "../../run/run.ts";
import { nodeOf, onEachRetry, type Scratchpad } from "../node-config.ts";
import type { ActingNodes } from "./acting-nodes.ts";

interface GraphTask {
  id: string;
  writes: unknown[];
  config?: LangGraphRunnableConfig;
}

/** What steps through one invocation of a graph. */
export interface GraphLoop {
  [SCHEDULE_CALL]: (caller: GraphTask, number: number, call: unknown) => Promise<GraphTask | undefined>;
  [STORE_WRITES]: (id: string, ...rest: unknown[]) => void;
}

const Counters = z.object({ [SUBGRAPH_COUNTER]: z.int(), [CALL_COUNTER]: z.int() });

/**
 * LangGraph numbers the subgraphs and the `task()`s that a node starts, and counts on when a retry policy runs the node
 * again. So they start afresh, their calls get other keys, and an effect would be repeated. Once a node has acted, each
 * try therefore gets the same numbers, and they go on from what they have stored. Until then a new try is a fresh one,
 * as its author expects, and its numbers are noted for later runs.
 */
export class NodeRetries {
  readonly #run: Run;
  readonly #acting: ActingNodes;
  readonly #watched = new WeakSet<Scratchpad>();

  constructor(run: Run, acting: ActingNodes) {
    this.#run = run;
    this.#acting = acting;
  }

  /** Is given the config of a node that is about to start one of them. It returns how far that moved the `task()`s on. */
  watch(config: LangGraphRunnableConfig | undefined): number {
    const node = nodeOf(config);
    if (!node || this.#watched.has(node.scratchpad)) return 0;
    const { namespace, scratchpad } = node;
    this.#watched.add(scratchpad);
    const key = `numbering/${fingerprint(namespace)}`;
    let first = Counters.safeParse(noteAt(this.#run.stored, key)?.value).data ?? {
      [SUBGRAPH_COUNTER]: 0,
      [CALL_COUNTER]: 0,
    };
    scratchpad[SUBGRAPH_COUNTER] += first[SUBGRAPH_COUNTER];
    scratchpad[CALL_COUNTER] += first[CALL_COUNTER];
    onEachRetry(scratchpad, () => {
      if (this.#acting.has(nodesIn(namespace).at(-1) ?? "")) return void Object.assign(scratchpad, first);
      first = Counters.parse(scratchpad);
      this.#run.note(key, first, "replay");
    });
    return first[CALL_COUNTER];
  }

  watchCalls(loop: GraphLoop): void {
    const [schedule, store] = [loop[SCHEDULE_CALL].bind(loop), loop[STORE_WRITES].bind(loop)];
    const ends = new Map<string, Promise<void>>();
    const running = new Map<string, () => void>();
    loop[SCHEDULE_CALL] = async (caller, given, call) => {
      const number = given + this.watch(caller.config);
      // A try may end while its `task()` runs on. LangGraph would give the next try something other than its result.
      const earlier = ends.get(`${caller.id}/${number}`);
      if (earlier) await earlier.then(() => setImmediate());
      const task = await schedule(caller, number, call);
      if (task?.writes.length === 0)
        ends.set(`${caller.id}/${number}`, new Promise((end) => running.set(task.id, end)));
      return task;
    };
    loop[STORE_WRITES] = (id, ...rest) => {
      running.get(id)?.();
      store(id, ...rest);
    };
  }
}
