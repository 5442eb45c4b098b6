import { BaseStore, type Operation, type OperationResults } from "@langchain/langgraph-checkpoint";
import { decodeItem, labelsOf } from "../../../../shared/store-items/index.ts";
import type { Frame } from "../../context/frame.ts";
import type { Run } from "../../run/run.ts";
import { nameOf } from "./node-writes.ts";
import { isWrite, parseOperation, type Read } from "./operations.ts";
import { StoreCalls } from "./store-calls.ts";
import type { Found, Items } from "./stored-items.ts";
import { lastingFrame } from "./unstored-graphs.ts";

/** A graph's `config.store`. Like its model it serves all the agent's runs, so code that keeps it reaches no other tenant. */
export class FleetStore extends BaseStore {
  readonly #currentFrame: () => Frame;
  readonly #openItems: (run: Run) => Items;
  readonly #calls = new WeakMap<Run, StoreCalls>();

  constructor(currentFrame: () => Frame, openItems: (run: Run) => Items) {
    super();
    this.#currentFrame = currentFrame;
    this.#openItems = openItems;
  }

  /** As in LangGraph's own store, the reads see none of the batch's writes, and an item's last write is the one made. */
  batch<Batch extends Operation[]>(operations: Batch): Promise<OperationResults<Batch>>;
  async batch(operations: Operation[]): Promise<unknown[]> {
    const frame = lastingFrame(this.#currentFrame());
    const { run } = frame;
    const calls = this.#calls.get(run) ?? new StoreCalls(run, this.#openItems(run));
    this.#calls.set(run, calls);

    const parsed = operations.map(parseOperation);
    const writes = new Map(parsed.filter(isWrite).map((write) => [nameOf(write), write]));
    const reading = parsed.map(async (each) => (isWrite(each) ? null : resultOf(each, await calls.read(frame, each))));
    // With nothing to read first, the writes begin at once, and so come before whatever the code does next.
    if (!parsed.every(isWrite)) await Promise.all(reading);
    await Promise.all(Array.from(writes.values(), (write) => calls.write(frame, write)));
    return Promise.all(reading);
  }
}

function resultOf({ type }: Read, { items = [], namespaces = [] }: Found): unknown {
  if (type === "listNamespaces") return namespaces.map(labelsOf);
  const decoded = items.map((stored) => {
    const item = decodeItem(stored);
    const times = { createdAt: new Date(item.createdAt), updatedAt: new Date(item.updatedAt) };
    return { ...item, ...times, ...(type === "search" && { score: stored.score }) };
  });
  return type === "get" ? (decoded[0] ?? null) : decoded;
}
