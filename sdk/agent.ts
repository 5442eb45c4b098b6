import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { StructuredToolInterface } from "@langchain/core/tools";
import type { z } from "zod";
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

interface AgentBase<Partner = string> {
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
  /** Lets people who have signed in and have no scope send to this agent, each in conversations of their own. */
  forUsers?: boolean;

  /** The schema of a request's `data`. The gateway refuses what does not fit, and `ctx.data` is what it parses to. */
  accepts?: z.ZodType;
  /** The schema of the agent's result, which becomes the task's `data`. One that does not fit fails the task. */
  returns?: z.ZodType;

  tools?: Tool[];
  /** The agents that it may give child tasks to; `"*"` is every routable one. */
  delegates?: Partner[] | "*";
  /** The agents that it may hand its task to; `"*"` is every routable one. */
  handoffs?: Partner[] | "*";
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
export interface InstructedAgent extends AgentBase, InstructedForm {}

/** In each form, `Given` is what `accepts` adds to the request's type, and `Result` is what `returns` takes. */
interface InstructedForm<Given = unknown> {
  instructions: string | ((request: AgentRequest & Given) => string);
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

/** A plain function. Its result is the answer, or with `returns` the data. If it returns nothing, the answer is what it wrote. */
export interface FunctionAgent extends AgentBase, FunctionForm {}

interface FunctionForm<Given = unknown, Result = string | void> {
  run: (context: AgentContext & Given) => Result | Promise<Result>;
  instructions?: never;
  graph?: never;
}

/** What a graph is built from, once in each worker. Each part acts for whichever task is running. */
export interface GraphKit<Given = unknown> {
  model: BaseChatModel;
  /** The agent's tools, and one each to delegate, hand off and load a skill, if it lists agents or skills for those. */
  tools: StructuredToolInterface[];
  /** Call it inside a node. */
  context(this: void): AgentContext & Given;
}

/** A compiled LangGraph graph, or the result of LangChain's `createAgent`. */
export interface Graph<State = unknown> {
  invoke(input: never, config: never): Promise<State>;
}

/** Builds a graph for each run of a task, from what LangGraph's own server gives such a function. */
export type GraphFactory<State = unknown> = (
  config: { configurable: Record<string, unknown>; context: Record<string, unknown>; signal: AbortSignal },
  runtime: { accessContext: "threads.create_run"; executionRuntime: { context: Record<string, unknown> } },
) => Graph<State> | Promise<Graph<State>>;

export interface GraphAgent<State = unknown> extends AgentBase, GraphForm<State> {}

interface GraphForm<State, Given = unknown, Result = string> {
  graph(kit: GraphKit<Given>): Graph<State> | GraphFactory<State>;
  /** The graph's input. Default: `{ messages }`, holding the request and the turns that the graph has not seen. */
  input?(context: AgentContext & Given): unknown;
  /** The answer. Default: the text of the state's last message. With `returns`, the data: by default its `structuredResponse`, or itself. */
  output?(state: State, context: AgentContext & Given): Result;
  /**
   * True lets a request's `data` set the fields of the graph's input, and makes the fields of its output the task's
   * `data`, as on LangGraph's own server. Default: false, except for the graphs of a `langgraph.json`.
   */
  exposesState?: boolean;
  /** Default: `metadata.userId`, also as `user_id`, and the keys of the metadata that the graph's context schema declares. */
  configurable?(context: AgentContext & Given): object | Promise<object>;
  /** The graph's `runtime.context`. Default: as for `configurable`. */
  runtimeContext?(context: AgentContext & Given): object | Promise<object>;
  /** Whether its models' words go out as they are written. Default: unless the graph has middleware that may change them. */
  stream?: boolean;
  /** `steps` (default) stores every step. `effects` stores less often, and suits nodes that may safely run twice. */
  checkpoints?: "steps" | "effects";
  /** The most graph steps in one run. Default: the graph's own `recursionLimit`, or else 100. */
  maxSteps?: number;
  instructions?: never;
  run?: never;
}

export type Agent = InstructedAgent | FunctionAgent | GraphAgent;

type Schema = z.ZodType | undefined;
type GivenBy<Accepts> = [Accepts] extends [z.ZodType] ? { data: z.output<Accepts> } : unknown;
type ResultFor<Returns, Otherwise> = ([Returns] extends [z.ZodType] ? z.input<Returns> : Otherwise) | Hint<Returns>;

/** Adds nothing once `Returns` is known. Until then it keeps the compiler from widening `"paid"` in a result to `string`. */
type Hint<Returns> = [Returns] extends [never] ? Literal : never;
type Literal = "" | 0 | true | [] | Literal[] | { [field: string]: Literal };

type Form<State, Accepts, Returns> =
  | InstructedForm<GivenBy<Accepts>>
  | FunctionForm<GivenBy<Accepts>, ResultFor<Returns, string | void>>
  | GraphForm<State, GivenBy<Accepts>, ResultFor<Returns, string>>;

/** An agent whose type tells those who delegate to it what it accepts and returns. */
export type TypedAgent<Accepts extends Schema, Returns extends Schema> = Agent &
  Form<unknown, Accepts, Returns> &
  ([Accepts] extends [z.ZodType] ? { accepts: Accepts } : { accepts?: undefined }) &
  ([Returns] extends [z.ZodType] ? { returns: Returns } : { returns?: undefined });

/** A schema of no particular type, as in a copy of an `Agent`, says no more than none. */
type IsKnown<Of extends Schema> = [Of] extends [z.ZodType] ? (z.ZodType extends Of ? false : true) : false;
type Defined<Accepts extends Schema, Returns extends Schema> = true extends IsKnown<Accepts> | IsKnown<Returns>
  ? TypedAgent<Accepts, Returns>
  : Agent;

/** An agent is given by its name or by its definition. */
export function nameOf(agent: string | Agent): string {
  // An import cycle leaves a definition undefined. That is passed on to the checks, which say where it is.
  return typeof agent === "string" ? agent : agent?.name;
}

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
 *
 * @example
 * const adder = defineAgent({
 *   name: "adder",
 *   description: "Adds numbers",
 *   accepts: z.object({ numbers: z.array(z.number()) }),
 *   returns: z.object({ sum: z.number() }),
 *   run: (ctx) => ({ sum: ctx.data.numbers.reduce((sum, each) => sum + each, 0) }),
 * });
 */
export function defineAgent<State, Accepts extends Schema = undefined, Returns extends Schema = undefined>(
  agent: AgentBase<string | Agent> & { accepts?: Accepts; returns?: Returns } & Form<State, Accepts, Returns>,
): Defined<Accepts, Returns>;
export function defineAgent(agent: AgentBase<string | Agent>): AgentBase<string | Agent> {
  const named = { ...agent };
  for (const relation of ["delegates", "handoffs"] as const) {
    const partners = agent[relation];
    if (Array.isArray(partners)) named[relation] = partners.map(nameOf);
  }
  return named;
}
