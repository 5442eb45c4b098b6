// The names that LangGraph uses inside a checkpoint or a node's config, and does not promise to keep. They are spelled
// out here and nowhere else. This file must not import LangGraph, which only a worker loads.

/** A channel of this prefix and a node's name says that the node runs in the next step. */
export const TRIGGER_PREFIX = "branch:to:";
/** Holds a graph's input until its first step. */
export const START_CHANNEL = "__start__";
/** Holds the `Send`s that run in the next step. */
export const SENDS_CHANNEL = "__pregel_tasks";
/** A graph task that stops at an interrupt writes it to this channel. The graph's result lists them under this key. */
export const INTERRUPT_CHANNEL = "__interrupt__";

// These patterns are written so that JavaScript and Postgres read them alike.

/** Matches the channels that say what runs next. */
export const CONTROL_CHANNELS = `^(__|${TRIGGER_PREFIX})`;
/** Matches every channel that is LangGraph's own, and so no field of the graph's state. */
export const INTERNAL_CHANNELS = "^(__|branch:|join:)";
/** Matches the namespace of a subgraph that starts afresh in each call, since that has a graph task's id in it. */
export const PER_CALL_NAMESPACE = ":";

/** Holds the state of the functional API, although `INTERNAL_CHANNELS` matches it. */
export const PREVIOUS_CHANNEL = "__previous__";
/** Holds what an entrypoint returns. */
export const RESULT_CHANNEL = "__end__";
/** A `task()` writes its result to this channel. */
export const RETURN_CHANNEL = "__return__";
/** The field in which a `Send`, a `Command`, an `Overwrite` and a `DeltaSnapshot` each name their class. */
export const CLASS_MARK = "lg_name";
/** Every channel object has this field. */
export const CHANNEL_MARK = "lg_is_channel";
/** The field of a channel object that names its kind. */
export const CHANNEL_KIND = "lc_graph_name";
/** The kind of channel whose value is rebuilt from the writes of a checkpoint's ancestors. */
export const DELTA_KIND = "DeltaChannel";
/** The kind of channel that is never stored. */
export const UNTRACKED_KIND = "UntrackedValue";
/** The kinds of channel that combine an update with their value, where the others replace it. */
export const REDUCING_KINDS: readonly string[] = ["BinaryOperatorAggregate", DELTA_KIND, "Topic"];

/** The method of a graph that is given each invocation's config. It returns a list with its checkpointer and its cache. */
export const SETTLE_OPTIONS = "_defaults";
/** The method of a graph that is given each invocation's `loop`, with its `config`. */
export const RUN_LOOP = "_runLoop";
/** The method of a loop that is given each `task()`, after the graph task that calls it and its number there. */
export const SCHEDULE_CALL = "acceptPush";
/** The method of a loop that is given a graph task's id when that has ended, in whatever way. */
export const STORE_WRITES = "putWrites";

/** The function that aborts a node's signal at its timeout. It gives no reason, so only the stack tells that cause. */
export const TIMEOUT_FUNCTION = "runAttemptWithTimeout";

// Keys of a config's `configurable`.

/** A checkpointer under this key wins over one that the graph was compiled with. */
export const CHECKPOINTER_KEY = "__pregel_checkpointer";
/** In a node: the id of the current checkpoint of each graph around it, by namespace. */
export const CHECKPOINT_MAP_KEY = "checkpoint_map";
/** In a node: an object that lasts for one execution of it, through all the tries that its retry policy gives it. */
export const SCRATCHPAD_KEY = "__pregel_scratchpad";

// Fields of a graph's builder.

/** The channels of the graph's input. */
export const INPUT_DEFINITION = "_inputDefinition";
/** The schema of its runtime context, if that is zod's. */
export const CONTEXT_SCHEMA = "_configRuntimeSchema";
/** The method that reads the builder's arguments. Only what it returns has a context that is an `Annotation`. */
export const READ_ARGUMENTS = "_normalizeToStateGraphInit";

/** The method of a compiled graph that checks an input against its schema. */
export const VALIDATE_INPUT = "_validateInput";

// The graphs that LangChain's `createAgent` and LangGraph's `createReactAgent` make.

export const AGENT_MODEL_NODE = "model_request";
/** Matches the node of a middleware's hook, with the middleware's name and whether it runs before or after. */
export const AGENT_HOOK_NODE = /^(.*)\.(before|after)_(?:model|agent)$/;
export const POST_MODEL_NODE = "post_model_hook";
export const STRUCTURED_RESPONSE = "structuredResponse";
/** Opens the message that an agent adds when its model has given a structured response by a tool call. */
export const STRUCTURED_RESPONSE_PREFIX = "Returning structured response: ";

// Fields of the scratchpad.

/** The number of the last `interrupt()` in this try, from 0. Each try begins by setting it to `NO_INTERRUPT_YET`. */
export const INTERRUPT_COUNTER = "interruptCounter";
export const NO_INTERRUPT_YET = -1;
/** The answers that the node's `interrupt()` calls have been given, in order. */
export const RESUME_VALUES = "resume";
/** How many subgraphs the node has invoked. It is part of the next one's namespace, and no new try resets it. */
export const SUBGRAPH_COUNTER = "subgraphCounter";
/** The same for the `task()`s that it has called, and for their ids. */
export const CALL_COUNTER = "callCounter";
/** What the node was called with. */
export const NODE_INPUT = "currentTaskInput";

// How LangChain's `createAgent` runs tools, and tells their errors apart.

/** The node in which its tools run, inside each middleware's `wrapToolCall`. */
export const AGENT_TOOLS_NODE = "tools";
/** The field that `isGraphBubbleUp` reads. */
export const BUBBLE_UP_MARK = "is_bubble_up";
/** The field that names the class of one of LangChain's errors, and its value for those that the model is told of. */
export const ERROR_BRAND = "~brand";
export const TOLD_TO_MODEL_BRAND = "ToolInvocationError";
/** The fields in which the middleware that limits calls counts those of one run, each with its value at a start. */
export const RUN_COUNTS = { runModelCallCount: 0, runToolCallCount: {} };
/** The names of what LangChain's guards throw when they are set to block. */
export const BLOCKING_ERRORS: readonly string[] = ["PIIDetectionError", "OpenAIModerationError"];
/** Matches the name and message of what the middleware that limits calls throws. Another attempt would meet it again. */
export const CALL_LIMIT_ERROR =
  /^(ToolCallLimitExceededError|ModelCallLimitMiddlewareError|Error: Cannot end execution with other tool calls pending)/;

// A node's namespace has a part for each node around it and one for itself, as in `outer:<id>|inner:<id>`. Each id is
// that of a graph task, which is one execution of a node. A subgraph that keeps its own state has only the names.

export const NAMESPACE_SEPARATOR = "|";
export const GRAPH_TASK_SEPARATOR = ":";

/** The names of the nodes in a namespace, the outermost first. */
export function nodesIn(namespace: string): string[] {
  const parts = namespace.split(NAMESPACE_SEPARATOR).filter(Boolean);
  return parts.map((part) => part.split(GRAPH_TASK_SEPARATOR)[0] ?? "");
}

export function isPerCall(namespace: string): boolean {
  return namespace.includes(GRAPH_TASK_SEPARATOR);
}

/** Whether a namespace is that of this graph task, or of a node inside it. */
export function hasGraphTask(namespace: string, id: string): boolean {
  return namespace.includes(`${GRAPH_TASK_SEPARATOR}${id}`);
}

/** Whether a namespace is `outer` itself, or lies inside it. */
export function isWithin(namespace: string, outer: string): boolean {
  return `${namespace}${NAMESPACE_SEPARATOR}`.startsWith(`${outer}${NAMESPACE_SEPARATOR}`);
}

/** The class names of the store that LangGraph keeps in memory, in any copy of it, and the field with its namespaces. */
export const IN_MEMORY_STORE = /^(In)?MemoryStore$/;
export const IN_MEMORY_ITEMS = "data";
