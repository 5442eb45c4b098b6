import type { ToolDefinition } from "@langchain/core/language_models/base";
import type { BaseMessage } from "@langchain/core/messages";
import type { ModelOptions, ModelPrice } from "../../../sdk/agent.ts";
import type { AgentInfo, AgentRequest } from "../../../sdk/index.ts";
import type { Outage } from "../outage.ts";
import type { CallFragment } from "./tool-calls.ts";

export interface Prompt {
  messages: BaseMessage[];
  tools: ToolDefinition[];
  /** `auto`, `any`, `none`, or the name of the tool to call. */
  toolChoice?: string | undefined;
  stop?: string[] | undefined;
  /** The one tool only stands for the shape of a value, so any way of getting that value will do. */
  structured?: boolean;
  /** The reply's text must be JSON that fits this, unless it calls a tool. */
  format?: ReplyFormat | undefined;
  settings?: CallSettings;
  /** An outage is thrown at the caller, who has asked to handle it, and does not end the run. */
  throwsOutage?: boolean;
}

/** What a caller has chosen for one call. */
export interface CallSettings extends Pick<Endpoint, "temperature" | "maxTokens" | "reasoning"> {
  headers: Record<string, string> | undefined;
  parallelCalls: boolean | undefined;
  /** How long Anthropic keeps the prompt in its cache. */
  cacheTtl: "5m" | "1h" | undefined;
  /** The same in LangChain's names, for an agent whose model is a LangChain model. */
  native: Record<string, unknown>;
  /** The names of those that only such a model can use. */
  unknown: string[];
}

export interface ReplyFormat {
  name: string;
  parameters: Record<string, unknown>;
  /** Whether a provider that has a strict mode is asked for it. */
  strict?: boolean | undefined;
}

export const isForced = ({ toolChoice = "auto" }: { toolChoice?: string }) => !["auto", "none"].includes(toolChoice);

/** A change to a request that some model needs. Names change faster than a list of them could, so most are learnt. */
export type Concession =
  | "no_forced_call"
  | "no_json_schema"
  | "no_temperature"
  | "no_stop"
  | "no_stream_options"
  | "max_completion_tokens"
  | "responses_api"
  | "no_responses_api"
  | "no_reasoning"
  | "no_encrypted_reasoning"
  | "blank_reasoning"
  | "placeholder_signatures"
  | "short_call_ids"
  | "alternating_roles"
  | "end_with_user"
  | "no_own_fields";

/** One request to a provider. */
export interface ModelRequest extends Prompt {
  /** The reply's text must be JSON that fits this. */
  schema?: ReplyFormat;
  concessions: ReadonlySet<Concession>;
}

/** What one reply used. */
export interface Tokens {
  /** All of them, those read from a cache and those written to one included. */
  inputTokens: number;
  /** Reasoning included. */
  outputTokens: number;
  cachedTokens: number;
  cacheWriteTokens: number;
  reasoningTokens: number;
}

/** A piece of a reply, in the one shape that every provider's wire format is read into. */
export interface Delta {
  text?: string;
  reasoning?: string;
  calls?: CallFragment[];
  /** The counts for the whole reply. */
  tokens?: Partial<Tokens>;
  /** In the provider's own word. */
  finishReason?: string;
  /** What the provider says of that reason. */
  finishMessage?: string;
  /** The reply was refused or filtered. The pieces of this join to the reason. */
  refusal?: string;
  /** What the provider wants to see again with this reply. It is stored as the message's `additional_kwargs`. */
  keep?: Record<string, unknown>;
}

export interface Connection {
  signal: AbortSignal;
  /** Call it for any bytes from the provider, whether or not they add to the reply. */
  alive(this: void): void;
}

/** One wire format, for one model at one address. */
export interface Wire {
  reply(request: ModelRequest, connection: Connection): AsyncIterable<Delta>;
  /** Whether a JSON schema is the best way to get a value of this shape, is second to a forced call, or is no way. */
  takesSchema(schema: Record<string, unknown>): "best" | "second" | "no";
  /** The changes that it can make to a request that was refused. */
  offers: Concession[];
  /** Those that this model is known to need, by its name or from an earlier refusal. */
  conceded: Set<Concession>;
}

export interface Provider {
  /** As in `openai:gpt-4o-mini`. It is the `model_name` of each reply, and names the model in errors. */
  name: string;
  /** The prefix of the name, or `langchain` for a user's own model. */
  kind: "openai" | "anthropic" | "google" | "langchain";
  /** The provider's name for the model, as in `gpt-4o-mini`. */
  model: string;
  /** For a user's own model, LangChain's name for its provider. */
  seller?: string | undefined;
  /** Undefined at the provider's own address. */
  baseUrl: string | undefined;
  contextTokens: number | undefined;
  maxTokens?: number | undefined;
  price: ModelPrice | undefined;
  /** The longest silence, before the reply or within it. */
  timeoutMs: number;
  /** Known so that it can be kept out of error messages. */
  apiKey: string | undefined;
  /** Where a key would be given, if the model is known to have none. */
  missingKey?: string | undefined;
  connect(): Promise<Wire>;
}

/** How to reach a model that is chosen by name. */
export interface Endpoint extends Pick<ModelOptions, "temperature" | "maxTokens" | "api" | "reasoning" | "extraBody"> {
  model: string;
  apiKey: string | undefined;
  baseUrl: string;
  headers: Record<string, string>;
}

/** What a model needs from the run that is calling it. */
export interface ModelHost {
  request: AgentRequest;
  signal: AbortSignal;
  agents(): Promise<AgentInfo[]>;
  think(text: string): void;
  /** A guard may yet take something out of the reply, which its reasoning must not give away. */
  isGuarded?: boolean;
  /**
   * Resolves once any budget has paid for a request to a real model, with the way to give that back. It rejects with a
   * `TaskError` if a budget is in money and the model's price is unknown.
   */
  pay(provider: Provider): Promise<() => void>;
  /** Counts a real model's reply, and has the run store its progress soon, so that a crash does not pay for it twice. */
  replied(tokens: Tokens & { savedTokens?: number }, provider: Provider): void;
  /** Ends the run, for another to try later. It never settles, so that no `catch` makes an answer of an outage. */
  waitOut(outage: Outage): Promise<never>;
}
