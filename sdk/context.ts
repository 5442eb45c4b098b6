import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { BaseMessage } from "@langchain/core/messages";
import type { z } from "zod";
import type { Agent } from "./agent.ts";
import type { AgentInfo, Artifact, Failure, FinalState, Message, Metadata, Turn } from "./client/schemas.ts";
import type { Skill } from "./skill.ts";
import type { Tool } from "./tool.ts";

/** What an agent is asked. None of it changes when the task is run again. */
export interface AgentRequest extends Message {
  /**
   * The task's id, as the task API and A2A know it.
   *
   * @example
   * const link = `https://shop.example.com/support/${ctx.taskId}`;
   */
  taskId: string;
  /**
   * The conversation that the task belongs to.
   *
   * @example
   * console.log(`Task ${ctx.taskId} of conversation ${ctx.contextId}`);
   */
  contextId: string;
  /**
   * Whose task it is: the tenant of the caller's key.
   *
   * @example
   * const currency = ctx.tenant === "acme-eu" ? "EUR" : "USD";
   */
  tenant: string;
  /**
   * What the caller sent with the task, unchanged.
   *
   * @example
   * const { customerId } = z.object({ customerId: z.string() }).parse(ctx.metadata);
   */
  metadata: Metadata;
  /**
   * The context's earlier turns, oldest first. Empty for a delegated task. Only the last 64 MiB of files have their `bytes`.
   *
   * @example
   * const lastRequest = ctx.history.findLast(({ role }) => role === "user")?.text;
   */
  history: Turn[];
  /**
   * The user's stored preferences when the task began. Empty unless the agent sets `profile`.
   *
   * @example
   * const currency = ctx.profile.currency ?? "USD";
   */
  profile: Record<string, string>;
  /**
   * Set when another agent handed this task over, with the questions that were answered before then.
   *
   * @example
   * if (ctx.handedOver) ctx.think(`Taking over from ${ctx.handedOver.from}: ${ctx.handedOver.note}`);
   */
  handedOver: Handoff | null;
  /**
   * The task's time zone, such as `Europe/London`.
   *
   * @example
   * const clock = new Intl.DateTimeFormat("en", { timeStyle: "short", timeZone: ctx.timezone });
   */
  timezone: string;
  /**
   * The day on which the task was accepted, or was due to start, in its time zone, as YYYY-MM-DD.
   *
   * @example
   * const prompt = `Today is ${ctx.today}. Which day does this mean? ${ctx.text}`;
   */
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
  /** What an agent with `returns` completed with. */
  data?: unknown;
  artifacts: Artifact[];
  error: Failure | null;
}

/** What may be sent to an agent. Its definition says what the `data` must be. */
export type RequestTo<Target> = Target extends { accepts: infer Accepts extends z.ZodType }
  ? RequestWith<z.input<Accepts>> | (IsOptional<z.input<Accepts>> extends true ? RequestWithoutData : never)
  : string | Message | RequestWith<unknown>;

type RequestWith<Data> = Omit<Partial<Message>, "data"> & { data: Data };
type RequestWithoutData = string | (Message & { data?: undefined });
type IsOptional<Data> = undefined extends Data ? true : Record<never, never> extends Data ? true : false;

/** The result of a child. If its agent's definition has `returns`, one that completed has `data` of that type. */
export type ResultOf<Target> = Target extends { returns: infer Returns extends z.ZodType }
  ? Omit<ChildResult, "data"> &
      (
        | { state: "completed"; data: z.output<Returns>; error: null }
        | { state: Exclude<FinalState, "completed">; data?: undefined; error: Failure }
      )
  : ChildResult;

export interface CallOptions {
  /** Tells this call from another to the same tool or agent. It must be the same each time the code runs. */
  key?: string;
}

export interface MapOptions extends CallOptions {
  /**
   * A further child starts only while fewer than this are queued or running. One that waits frees its place, and goes on
   * at once when it is woken. Default: 20. More than 1,000 counts as 1,000.
   */
  concurrency?: number;
}

/**
 * An agent's way to the fleet. After a pause or a crash the agent's code runs again, and is given the results that it
 * had from its calls here, in the order in which they first came.
 */
export interface AgentContext extends AgentRequest {
  /**
   * The history, any handoff and the request, ready for a chat model.
   *
   * @example
   * const reply = await ctx.model.invoke([["system", "Answer in one sentence."], ...ctx.messages]);
   */
  messages: BaseMessage[];
  /**
   * The agent's model, as a LangChain chat model.
   *
   * @example
   * const Triage = z.object({ urgent: z.boolean() });
   * const { urgent } = await ctx.model.withStructuredOutput(Triage).invoke(ctx.messages);
   */
  model: BaseChatModel;
  /**
   * Aborts when the task is canceled, runs out of time or moves to another worker.
   *
   * @example
   * const page = await ctx.step("page", async () => {
   *   const reply = await fetch("https://example.com/prices", { signal: ctx.signal });
   *   return reply.text();
   * });
   */
  signal: AbortSignal;

  /**
   * Streams the next piece of the answer, which may have 4 MiB in all.
   *
   * @example
   * for (const word of ["One ", "moment, ", "please."]) ctx.write(word);
   */
  write: (text: string) => void;
  /**
   * Tells those who follow the task what the agent is doing.
   *
   * @example
   * ctx.think("Looking up the order");
   */
  think: (text: string) => void;
  /**
   * Attaches a result to the task. A later one of the same name replaces it. It may have 36 MiB.
   *
   * @example
   * ctx.artifact({ name: "receipt", data: { orderId: 7, cents: 4000 } });
   */
  artifact: (artifact: Artifact) => void;

  /**
   * Calls one of the agent's tools. Throws `ToolError` if the tool fails or a person refuses the call.
   *
   * @example
   * const { id } = await ctx.call(refund, { orderId: 7, cents: 4000 });
   *
   * // Calls to one tool are told apart by their keys.
   * await Promise.all([8, 9].map((orderId) => ctx.call(refund, { orderId, cents: 500 }, { key: `order ${orderId}` })));
   */
  call: <Input extends z.ZodObject, Output extends z.ZodObject>(
    tool: Tool<Input, Output>,
    input: z.input<Input>,
    options?: CallOptions,
  ) => Promise<z.output<Output>>;
  /**
   * Pauses the task as `input-required` until the caller answers. With a `key`, the words and `data` may change.
   *
   * @example
   * const { text: city } = await ctx.ask("Which city?", { data: { choices: ["London", "Paris"] } });
   */
  ask: (question: string, options?: { data?: unknown; key?: string }) => Promise<Message>;
  /**
   * Waits for so many milliseconds, or until a time. The task holds no worker meanwhile, and spends none of its deadline.
   *
   * @example
   * await ctx.sleep("cooling off", 14 * 24 * 60 * 60_000);
   */
  sleep: (name: string, until: number | Date) => Promise<void>;
  /**
   * Waits as `sleep` does, for a signal of this name, which may have come already. Gives null after `timeoutMs`.
   *
   * @example
   * const schema = z.object({ cents: z.int() });
   * const payment = await ctx.waitFor("payment/INV-7", { timeoutMs: 3 * 24 * 60 * 60_000, schema });
   * ctx.write(payment ? `Received ${payment.data.cents} cents` : "Nothing came");
   */
  waitFor: <Data = unknown>(
    name: string,
    options?: { timeoutMs?: number; schema?: z.ZodType<Data> },
  ) => Promise<{ data: Data } | null>;
  /**
   * Runs a child task on another agent, given by its name or by its definition. A child that fails is a result, not an exception.
   *
   * @example
   * const forecast = await ctx.delegate("weather", "Will it rain in London tomorrow?");
   * ctx.write(forecast.state === "completed" ? forecast.text : "The forecast is not available.");
   */
  delegate: <Target extends string | Agent>(
    agent: Target,
    request: RequestTo<Target>,
    options?: CallOptions,
  ) => Promise<ResultOf<Target>>;
  /**
   * Runs a child task for each of up to 20,000 requests, and gives their results in order once the last has ended. A
   * child that fails is a result, not an exception.
   *
   * @example
   * const forecasts = await ctx.map("weather", ["Rain in London?", "Rain in Paris?"], { concurrency: 5 });
   * ctx.write(`${forecasts.filter(({ error }) => error).length} failed`);
   */
  map: <Target extends string | Agent>(
    agent: Target,
    requests: readonly RequestTo<Target>[],
    options?: MapOptions,
  ) => Promise<ResultOf<Target>[]>;
  /**
   * Moves this task to another agent. Nothing after it runs.
   *
   * @example
   * if (/refund/i.test(ctx.text)) await ctx.handoff("billing", "The customer wants a refund");
   */
  handoff: (agent: string | Agent, note?: string) => Promise<never>;
  /**
   * Stores a JSON value that could come out differently next time: the time, a random id, a web page.
   *
   * @example
   * const reference = await ctx.step("reference", () => crypto.randomUUID());
   */
  step: <Value>(name: string, compute: () => Value | Promise<Value>) => Promise<Value>;
  /**
   * The registered agents that this one may delegate or hand off to.
   *
   * @example
   * const translator = (await ctx.agents()).find(({ tags }) => tags.includes("translation"));
   * if (translator) await ctx.handoff(translator.name);
   */
  agents: () => Promise<AgentInfo[]>;
  /**
   * The agent's skills, for code that builds its own prompt.
   *
   * @example
   * const instructions = await ctx.skills().find(({ name }) => name === "itinerary")?.read();
   */
  skills: () => Skill[];
}
