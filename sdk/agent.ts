import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { StructuredToolInterface } from "@langchain/core/tools";
import type { AgentContext, AgentRequest } from "./context.ts";
import type { ToolError } from "./errors.ts";
import type { Secrets } from "./mcp-server.ts";
import type { OfflineRules } from "./offline.ts";
import type { Tool } from "./tool.ts";

/** In US dollars for a million tokens. */
export interface ModelPrice {
  input: number;
  output: number;
  /** Of input that is read from the provider's cache. Default: `input`. */
  cachedInput?: number;
  /** Of input that is written to the provider's cache. Default: `input`. */
  cacheWrite?: number;
}

export interface ModelOptions {
  /**
   * `openai:<name>` (any OpenAI-compatible endpoint), `anthropic:<name>`, `google:<name>` or `offline`.
   * Default: `TASKFLEET_MODEL`.
   */
  name?: string;
  baseUrl?: string;
  apiKey?: string;
  temperature?: number;
  maxTokens?: number;
  timeoutMs?: number;
  /** Which of OpenAI's APIs an `openai:` model is called by. Default: `responses` at OpenAI's own address, else `chat`. */
  api?: "chat" | "responses";
  /** How hard the model thinks before it answers. Default: the provider's. */
  reasoning?: "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";
  /** Merged into the JSON of each request, in the provider's own names. A `null` removes a field. */
  extraBody?: Record<string, unknown>;
  /** Sent with each request. One that is `undefined` is left out. */
  headers?: Secrets;
  /** The size of the model's window, which prompts are fitted to. */
  contextTokens?: number;
  /** What the model costs. Default: the price list's figure, if it has one. */
  price?: ModelPrice;
}

export type ModelChoice = string | ModelOptions | BaseChatModel;

/** The most that a task and all its descendants may use between them. Past it the task fails as `budget_exceeded`. */
export interface Budget {
  modelCalls?: number;
  /** Input and output together. No model call starts once they are used up; those in flight finish. */
  tokens?: number;
  /** US dollars for model calls. No call starts once they are spent, and none goes to a model whose price is unknown. */
  costUsd?: number;
  /** A delegation counts as one. */
  toolCalls?: number;
  /** Time in which any of the tasks is running. Waiting in a queue, for a retry or for a person is free. */
  timeMs?: number;
}

interface AgentBase {
  /** Lower-case letters, digits, `-` and `_`. It is part of the agent's URL. */
  name: string;
  description: string;
  /** Recorded on each task that the agent runs. Default: "1". */
  version?: string;
  /** Requests that the agent is for. They go on its card, and routers choose by them. */
  examples?: string[];
  tags?: string[];
  /** False keeps the agent out of other agents' `"*"`, so that a router never picks it. */
  routable?: boolean;
  /** False makes every A2A send count, where one that repeats a `messageId` and its content is normally ignored. */
  deduplicate?: boolean;

  tools?: Tool[];
  /** The agents that it may give child tasks to; `"*"` is every routable one. */
  delegates?: string[] | "*";
  /** The agents that it may hand its task to; `"*"` is every routable one. */
  handoffs?: string[] | "*";
  /** Folders that each hold a `SKILL.md`, or hold such folders. A relative path starts at the current folder. */
  skills?: (string | URL)[];

  model?: ModelChoice;
  /** Used for a call when `model` is unreachable, overloaded or rate-limited. */
  fallbackModel?: ModelChoice;
  offline?: OfflineRules;
  /** Shortens the tool results of all but the last turns in what a model is sent. `true` keeps 2 turns whole. */
  compression?: boolean | { keepTurns: number };
  /** Gives the agent, and its model, the preferences that the `remember` tool has stored for `metadata.userId`. */
  profile?: boolean;

  /** The most runs at once in each worker. Default: the worker's own limit. */
  concurrency?: number;
  /** The most runs started in each period, over all workers. */
  rateLimit?: { max: number; perMs: number };
  /** Time allowed for running and for retry delays. Waiting in a queue, for a person or for a child is free. Default: 15 minutes. */
  deadlineMs?: number;
  /** How many times the agent's code may throw or crash before the task fails. Default: 3. */
  attempts?: number;
  /** Default: none. */
  budget?: Budget;
}

/** A model in a loop with the agent's tools. It can also ask, and delegate or hand off to the agents listed. */
export interface InstructedAgent extends AgentBase {
  instructions: string | ((request: AgentRequest) => string);
  /** The most replies of the model in one task, not counting empty ones. Default: 12. */
  maxSteps?: number;
  /** The most tool calls and delegations in one task. The model is told that further ones were refused. */
  maxToolCalls?: number;
  /** How many times the model may try again after invalid arguments, before the task fails. */
  argumentRetries?: number;
  /** Sees each failed call before the model does. Throw a `TaskError` to end the task. */
  onToolError?(error: ToolError): void;
  graph?: never;
  run?: never;
}

/** A plain function. Its result is the answer; if it returns nothing, the answer is what it wrote. */
export interface FunctionAgent extends AgentBase {
  run: (context: AgentContext) => string | void | Promise<string | void>;
  instructions?: never;
  graph?: never;
}

/** What a graph is built from, once in each worker. Each part acts for whichever task is running. */
export interface GraphKit {
  model: BaseChatModel;
  /** The agent's tools, and one each to delegate, hand off and load a skill, if it lists agents or skills for those. */
  tools: StructuredToolInterface[];
  /** Call it inside a node. */
  context(this: void): AgentContext;
}

/** A compiled LangGraph graph, or the result of LangChain's `createAgent`. */
export interface Graph<State = unknown> {
  invoke(input: never, config: never): Promise<State>;
}

export interface GraphAgent<State = unknown> extends AgentBase {
  graph(kit: GraphKit): Graph<State>;
  /** The graph's input. Default: `{ messages }`, holding the request and the turns that the graph has not seen. */
  input?(context: AgentContext): unknown;
  /** The answer. Default: the text of the last of the state's `messages`. */
  output?(state: State, context: AgentContext): string;
  /** `steps` (default) stores every step. `effects` stores less often, and suits nodes that may safely run twice. */
  checkpoints?: "steps" | "effects";
  /** The most graph steps in one run. Default: 100. */
  maxSteps?: number;
  instructions?: never;
  run?: never;
}

export type Agent = InstructedAgent | FunctionAgent | GraphAgent;

/**
 * Declares an agent, from `instructions`, a `graph` or a `run` function.
 *
 * @example
 * const notes = defineAgent({
 *   name: "notes",
 *   description: "Keeps notes",
 *   tools: [addNote],
 *   instructions: "Save what the user asks you to remember.",
 * });
 *
 * @example
 * const greeter = defineAgent({
 *   name: "greeter",
 *   description: "Greets people by name",
 *   async run(ctx) {
 *     const name = await ctx.ask("What is your name?");
 *     return `Hello, ${name.text}`;
 *   },
 * });
 *
 * @example
 * import { createAgent } from "langchain";
 *
 * const clerk = defineAgent({
 *   name: "clerk",
 *   description: "Refunds orders",
 *   tools: [refund],
 *   graph: ({ model, tools }) => createAgent({ model, tools }),
 * });
 */
export function defineAgent<State>(agent: InstructedAgent | FunctionAgent | GraphAgent<State>): Agent {
  return agent;
}
