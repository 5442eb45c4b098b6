import type { BaseMessage } from "@langchain/core/messages";
import type { AgentInfo, Message } from "./client/schemas.ts";
import type { AgentRequest, ChildResult } from "./context.ts";

/** One call that the rules made earlier in this task, and how it went. `correction` is what the caller said instead of a yes. */
export type OfflineResult = { tool: string; arguments: Record<string, unknown> } & (
  { ok: true; output: unknown } | { ok: false; error: string; code: string; correction?: Message }
);

/** What the offline engine shows an agent's rules, each time that a model would be called. */
export interface OfflineTurn extends AgentRequest {
  /** The agents that this one may delegate or hand off to. */
  agents: AgentInfo[];
  /** What a model would have been sent for this call. */
  prompt: BaseMessage[];
  /** The tools that the model was offered for this call. */
  offered: string[];
  /** So far in this task, oldest first. `answers` includes those given before a handoff. */
  results: OfflineResult[];
  answers: { question: string; answer: Message }[];
  children: ChildResult[];
}

/** What a model would do next. The calls or delegations of one move run in parallel. */
export type OfflineMove =
  | { answer: string }
  | { ask: string }
  | { calls: { tool: string; arguments: Record<string, unknown> }[] }
  | { delegate: { agent: string; text: string; data?: unknown }[] }
  | { handoff: string; note?: string };

/** Stands in for a model when none is configured. Return `undefined` for a request that the rules do not understand. */
export type OfflineRules = (turn: OfflineTurn) => OfflineMove | undefined | Promise<OfflineMove | undefined>;
