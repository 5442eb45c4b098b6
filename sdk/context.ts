import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { BaseMessage } from "@langchain/core/messages";
import type { z } from "zod";
import type { AgentInfo, Artifact, Failure, FinalState, Message, Metadata, Turn } from "./client/schemas.ts";
import type { Skill } from "./skill.ts";
import type { Tool } from "./tool.ts";

/** What an agent is asked. None of it changes when the task is run again. */
export interface AgentRequest extends Message {
  taskId: string;
  contextId: string;
  tenant: string;
  metadata: Metadata;
  /** The context's earlier turns, oldest first. Empty for a delegated task. */
  history: Turn[];
  /** The user's stored preferences when the task began. Empty unless the agent sets `profile`. */
  profile: Record<string, string>;
  /** Set when another agent handed this task over, with the questions that were answered before then. */
  handedOver: Handoff | null;
  timezone: string;
  /** The day on which the task was accepted, in its time zone, as YYYY-MM-DD. */
  today: string;
}

export interface Handoff {
  from: string;
  note: string;
  answers: { question: string; answer: Message }[];
}

export interface ChildResult {
  taskId: string;
  /** The agent that answered, which differs from the one asked if it handed the task off. */
  agent: string;
  state: FinalState;
  text: string;
  artifacts: Artifact[];
  error: Failure | null;
}

export interface CallOptions {
  /** Tells this call from another to the same tool or agent. It must be the same each time the code runs. */
  key?: string;
}

/**
 * An agent's way to the fleet. After a pause or a crash the agent's code runs again, and is given the results that it
 * had from `call`, `ask`, `delegate`, `step`, `agents` and `model`, in the order in which they first came.
 */
export interface AgentContext extends AgentRequest {
  /** The history, any handoff and the request, ready for a chat model. */
  messages: BaseMessage[];
  model: BaseChatModel;
  /** Aborts when the task is canceled, runs out of time or moves to another worker. */
  signal: AbortSignal;

  /** Streams the next piece of the answer. */
  write: (text: string) => void;
  /** Tells those who follow the task what the agent is doing. */
  think: (text: string) => void;
  /** Attaches a result to the task. A later one of the same name replaces it. */
  artifact: (artifact: Artifact) => void;

  /** Calls one of the agent's tools. Throws `ToolError` if the tool fails or a person refuses the call. */
  call: <Input extends z.ZodObject, Output extends z.ZodObject>(
    tool: Tool<Input, Output>,
    input: z.input<Input>,
    options?: CallOptions,
  ) => Promise<z.output<Output>>;
  /** Pauses the task as `input-required` until the caller answers. With a `key`, the words and `data` may change. */
  ask: (question: string, options?: { data?: unknown; key?: string }) => Promise<Message>;
  /** Runs a child task on another agent. A child that fails is a result, not an exception. */
  delegate: (agent: string, request: string | Message, options?: CallOptions) => Promise<ChildResult>;
  /** Moves this task to another agent. Nothing after it runs. */
  handoff: (agent: string, note?: string) => Promise<never>;
  /** Stores a JSON value that could come out differently next time: the time, a random id, a web page. */
  step: <Value>(name: string, compute: () => Value | Promise<Value>) => Promise<Value>;
  /** The registered agents that this one may delegate or hand off to. */
  agents: () => Promise<AgentInfo[]>;
  /** The agent's skills, for code that builds its own prompt. */
  skills: () => Skill[];
}
