import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import type { Serialized } from "@langchain/core/load/serializable";
import type { BaseMessage } from "@langchain/core/messages";
import type { LLMResult } from "@langchain/core/outputs";
import type { RunnableConfig } from "@langchain/core/runnables";
import { z } from "zod";
import type { GraphAgent } from "../../../../sdk/agent.ts";
import { AGENT_HOOK_NODE, AGENT_MODEL_NODE, isWithin, nodesIn } from "../../../../shared/checkpoints/index.ts";
import { frames, type Frame, type Place } from "../../context/frame.ts";
import { progress, think } from "../../context/report.ts";
import type { Run } from "../../run/run.ts";
import { declarationsOf, type Declarations } from "../graph-declarations.ts";
import { hasGuard } from "./guards.ts";

/** LangGraph's own tags for a model whose words are not for the user. */
const SILENT_TAGS = new Set(["nostream", "langsmith:nostream"]);
/** The note that a subgraph had a guard. A later run does not enter that subgraph again, and still has its results. */
const MET_GUARD = "met-guard";
const ForStructuredOutput = z.object({ options: z.object({ ls_structured_output_format: z.object({}) }) });

/** Whom a model's words are for. The user, another agent of the graph, or only the code that asked. */
type Audience = "user" | "agent" | "code";

type Metadata = Record<string, unknown>;

const speeches = new WeakMap<Run, Speech>();

/** Is told of each graph that begins. One that a node invokes may have guards which the outer graph does not show. */
export function noteGraphStart(graph: object, { configurable }: RunnableConfig): void {
  const run = frames.getStore()?.run;
  const node: unknown = configurable?.checkpoint_ns;
  if (run && typeof node === "string" && node !== "") speeches.get(run)?.subgraphStarts(graph, node);
}

/** Turns what a graph's models say into the task's events. Nothing goes out that a guard has yet to see. */
export class Speech extends BaseCallbackHandler {
  readonly name = "taskfleet-speech";
  override readonly awaitHandlers = true;
  override readonly ignoreChain = true;
  readonly lc_prefer_streaming = true;
  /** The last reply that was meant for the user, as the model gave it. */
  lastReply: string | undefined;

  readonly #frame: Frame;
  readonly #declared: Declarations;
  readonly #stream: GraphAgent["stream"];
  /** The namespace of each tool that is running. */
  readonly #tools = new Map<string, string>();
  readonly #calls = new Map<string, { audience: Audience; hasSpoken: boolean }>();
  readonly #places = new Map<string, Place>();
  /** The call whose words are the answer. */
  #speaker: string | undefined;
  /** What sub-agents have said, which their own guards may still change. */
  #asides: string[] = [];

  constructor(frame: Frame, { stream: wanted }: GraphAgent, declared: Declarations) {
    super();
    this.#frame = frame;
    this.#declared = declared;
    this.#stream = wanted;
    const { run } = frame;
    run.isGuarded = wanted === undefined ? hasGuard(declared) || run.stored.steps.has(MET_GUARD) : !wanted;
    speeches.set(run, this);
  }

  subgraphStarts(graph: object, node: string): void {
    if (this.#stream !== undefined || !hasGuard(declarationsOf(graph))) return;
    const { run } = this.#frame;
    if (this.#isInTool(node)) run.guardedTools.add(node);
    else if (!run.isGuarded) {
      run.isGuarded = true;
      run.note(MET_GUARD, undefined, "replay");
    }
  }

  override async handleChatModelStart(
    _model: Serialized,
    [prompt = []]: BaseMessage[][],
    id: string,
    _parent?: string,
    extra?: unknown,
    tags: string[] = [],
    metadata?: Metadata,
  ): Promise<void> {
    const namespace = namespaceIn(metadata);
    const audience = tags.some((tag) => SILENT_TAGS.has(tag)) ? "code" : this.#audienceOf(namespace, prompt, extra);
    if (audience === "code") return;
    this.#calls.set(id, { audience, hasSpoken: false });
    await this.#reporting(() => this.#releaseAsides(namespace, prompt));
    if (audience === "user") this.#asides = [];
  }

  #audienceOf(namespace: string, prompt: BaseMessage[], extra: unknown): Audience {
    const nodes = nodesIn(namespace);
    if (nodes.some((node) => AGENT_HOOK_NODE.test(node))) return "code";
    if (nodes.at(-1) === AGENT_MODEL_NODE) {
      // The messages of a state have ids. A middleware that asks a model for a summary writes a prompt of its own.
      if (prompt.every(({ id }) => id === undefined)) return "code";
    } else if (ForStructuredOutput.safeParse(extra).success) return "code";
    const isSubAgent = this.#isInTool(namespace) || this.#declared.followedByAgent.includes(nodes[0] ?? "");
    return isSubAgent ? "agent" : "user";
  }

  #isInTool(namespace: string): boolean {
    return [...this.#tools.values()].some((tool) => isWithin(namespace, tool));
  }

  /** Words that reach another model as they were said have passed whatever guards their speaker has. */
  #releaseAsides(namespace: string, prompt: BaseMessage[]): void {
    if (this.#asides.length === 0 || this.#frame.run.isGuarded) return;
    const texts = prompt.flatMap(({ type, text }) => (type === "ai" || type === "tool" ? text : []));
    const passed = this.#asides.filter((aside) => texts.some((text) => text.includes(aside)));
    this.#asides = this.#asides.filter((aside) => !passed.includes(aside));
    for (const aside of passed) think(this.#frameIn(namespace), aside);
  }

  override handleLLMNewToken(token: string, _index: unknown, id: string): Promise<void> | undefined {
    const { journal, isGuarded } = this.#frame.run;
    const call = this.#calls.get(id);
    if (token === "" || isGuarded || call?.audience !== "user") return undefined;
    if (!call.hasSpoken && this.#speaker === undefined) {
      this.#speaker = id;
      journal.restartAnswer();
    }
    call.hasSpoken = true;
    return this.#speaker === id ? this.#reporting(() => journal.append(token)) : undefined;
  }

  override handleLLMEnd({ generations }: LLMResult, id: string): void {
    const text = generations[0]?.[0]?.text ?? "";
    const audience = this.#leave(id);
    if (audience === "user") this.lastReply = text;
    if (audience === "agent" && text.trim() !== "") this.#asides.push(text.trim());
  }

  override handleLLMError(_error: unknown, id: string): void {
    this.#leave(id);
  }

  #leave(id: string): Audience | undefined {
    if (this.#speaker === id) this.#speaker = undefined;
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    return call?.audience;
  }

  override handleToolStart(
    ...[, , id, , , metadata]: Parameters<NonNullable<BaseCallbackHandler["handleToolStart"]>>
  ): void {
    this.#tools.set(id, namespaceIn(metadata));
  }

  override handleToolEnd(_output: unknown, id: string): void {
    this.#tools.delete(id);
  }

  override handleToolError(_error: unknown, id: string): void {
    this.#tools.delete(id);
  }

  override handleCustomEvent(
    name: string,
    data: unknown,
    _id: string,
    _tags?: string[],
    metadata?: Metadata,
  ): Promise<void> {
    return this.#reporting(() => progress(this.#frameIn(namespaceIn(metadata)), { name, data }));
  }

  /** An event is known by its node, so that another run of that node does not emit it again. */
  #frameIn(namespace: string): Frame {
    const place = this.#places.get(namespace) ?? { prefix: namespace, uses: new Map() };
    this.#places.set(namespace, place);
    return { ...this.#frame, flow: { ...this.#frame.flow, place: () => place } };
  }

  /** LangChain only logs what a handler throws, and would let the graph go on past a limit. */
  async #reporting(report: () => void): Promise<void> {
    try {
      report();
    } catch (error) {
      await this.#frame.run.stop(error);
    }
  }
}

/** LangChain calls a handler outside its node's asynchronous context, so only the metadata says which node that is. */
function namespaceIn(metadata: Metadata = {}): string {
  return typeof metadata.langgraph_checkpoint_ns === "string" ? metadata.langgraph_checkpoint_ns : "";
}
