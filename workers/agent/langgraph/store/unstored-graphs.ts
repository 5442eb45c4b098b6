import type { LangGraphRunnableConfig } from "@langchain/langgraph";
import { CHECKPOINT_MAP_KEY } from "../../../../shared/checkpoints/index.ts";
import type { Frame } from "../../context/frame.ts";
import { checkpointsLeadingHere, nodeConfig } from "../node-config.ts";

// The nodes of a subgraph with `checkpointer: false` get other ids in every run, so their calls to the store would be
// made again. They are counted as calls of the node around that subgraph instead, whose id stays.

/** Our own key of `configurable`. LangGraph leaves one that begins so out of a checkpoint's metadata. */
const INVOCATION_KEY = "__taskfleet_unstored";

class UnstoredInvocation {
  readonly uses = new Map<string, number>();
  /** How many graphs are around it. */
  readonly depth: number;

  constructor(depth: number) {
    this.depth = depth;
  }
}

/** The config for an invocation of such a subgraph. All that runs in it inherits the mark, and the outermost counts. */
export function markUnstored<Config extends LangGraphRunnableConfig>(config: Config): Config {
  const configurable: Record<string, unknown> = config.configurable ?? {};
  const depth = Object.keys(configurable[CHECKPOINT_MAP_KEY] ?? {}).length;
  return { ...config, configurable: { [INVOCATION_KEY]: new UnstoredInvocation(depth), ...configurable } };
}

/** The frame in which the executing code's calls have the same keys in every run. */
export function lastingFrame(frame: Frame): Frame {
  const invocation: unknown = nodeConfig()?.configurable?.[INVOCATION_KEY];
  if (!(invocation instanceof UnstoredInvocation)) return frame;
  const namespace = Object.keys(checkpointsLeadingHere())[invocation.depth];
  if (!namespace) return frame;
  const place = { prefix: `${namespace}|subgraph`, uses: invocation.uses };
  return { ...frame, flow: { ...frame.flow, place: () => place } };
}
