// The names that LangGraph uses inside a checkpoint or a node's config, and does not promise to keep. They are spelled
// out here and nowhere else. This file must not import LangGraph, which only a worker loads.

/** A channel of this prefix and a node's name says that the node runs in the next step. */
export const TRIGGER_PREFIX = "branch:to:";
/** Holds a graph's input until its first step. */
export const START_CHANNEL = "__start__";
/** Holds the `Send`s that run in the next step. */
export const SENDS_CHANNEL = "__pregel_tasks";
/** A graph task that stops at an interrupt writes it to this channel. */
export const INTERRUPT_CHANNEL = "__interrupt__";

// These patterns are written so that JavaScript and Postgres read them alike.

/** Matches the channels that say what runs next. */
export const CONTROL_CHANNELS = `^(__|${TRIGGER_PREFIX})`;
/** Matches every channel that is LangGraph's own, and so no field of the graph's state. */
export const INTERNAL_CHANNELS = "^(__|branch:|join:)";
/** Matches the namespace of a subgraph that starts afresh in each call, since that has a graph task's id in it. */
export const PER_CALL_NAMESPACE = ":";
