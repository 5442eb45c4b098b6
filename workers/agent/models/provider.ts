import type { ToolDefinition } from "@langchain/core/language_models/base";
import type { BaseMessage } from "@langchain/core/messages";
import type { ModelPrice } from "../../../sdk/agent.ts";
import type { CallFragment } from "./tool-calls.ts";

export interface Prompt {
  messages: BaseMessage[];
  tools: ToolDefinition[];
  /** `auto`, `any`, `none`, or the name of the tool to call. */
  toolChoice: string | undefined;
  stop: string[] | undefined;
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
  finishReason?: string;
  /** What the provider wants to see again with this reply. It is stored as the message's `additional_kwargs`. */
  keep?: Record<string, unknown>;
}

export type Replies = (prompt: Prompt, signal: AbortSignal) => AsyncIterable<Delta>;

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
  price: ModelPrice | undefined;
  /** The longest silence, before the reply or within it. */
  timeoutMs: number;
  /** Known so that it can be kept out of error messages. */
  apiKey: string | undefined;
  connect(): Promise<Replies>;
}

/** How to reach a model that is chosen by name. */
export interface Endpoint {
  name: string;
  model: string;
  apiKey: string;
  baseUrl: string | undefined;
  temperature: number | undefined;
  maxTokens: number | undefined;
}
