import { AIMessage } from "@langchain/core/messages";
import { GraphInterrupt, START } from "@langchain/langgraph";
import type { BaseCache, Checkpoint, CheckpointMetadata } from "@langchain/langgraph-checkpoint";
import { Message } from "../../../../sdk/client/schemas.ts";
import { TaskError } from "../../../../sdk/index.ts";
import { SENDS_CHANNEL } from "../../../../shared/checkpoints/index.ts";
import { asStored } from "../../../../shared/db/index.ts";
import { answerOrWait } from "../../context/ask.ts";
import { noteAt } from "../../history/stored-state.ts";
import type { Run } from "../../run/run.ts";
import { sendsIn, type Channels } from "../graph-shape.ts";

// LangGraph stops at a breakpoint by itself, but goes past it whenever it resumes from that checkpoint. After a crash it
// would do so with nobody asked. So a note is stored with the checkpoint, and no run goes on from there without a yes.

type Nodes = "*" | readonly PropertyKey[];

export interface BreakpointOptions {
  interruptBefore?: Nodes;
  interruptAfter?: Nodes;
}

/** What the fleet reads of a graph that is being invoked. */
export interface CompiledGraph extends BreakpointOptions {
  nodes: Record<string, { triggers: string[] }>;
  channels: Channels;
  cache?: BaseCache;
}

const YES = /^(y|yes|ok|okay|sure|go|go on|go ahead|continue|proceed|resume|approved?|是|是的|好|好的|可以|继续|确认)$/;
const NO = /^(n|no|stop|cancel|abort|reject|rejected|不|否|不要|不行|停止|取消)$/;
const AGAIN = "Please answer yes or no.";
const SHOWN_CALLS = 20;
const SHOWN_LENGTH = 1_000;

const keyAt = ({ id }: Checkpoint): string => `breakpoint/${id}`;

/** The `interruptBefore` and `interruptAfter` of one invocation of a graph, as questions. */
export class Breakpoints {
  readonly #run: Run;
  readonly #graph: CompiledGraph;
  readonly #before: Nodes;
  readonly #after: Nodes;
  /** The nodes of the step that follows the last checkpoint. */
  #running: string[] = [];

  constructor(run: Run, graph: CompiledGraph, options: BreakpointOptions) {
    this.#run = run;
    this.#graph = graph;
    this.#before = options.interruptBefore ?? graph.interruptBefore ?? [];
    this.#after = options.interruptAfter ?? graph.interruptAfter ?? [];
  }

  get #any(): boolean {
    return this.#before.length + this.#after.length > 0;
  }

  /** For a graph that has no checkpointer. */
  refuseUnstored(): void {
    if (!this.#any) return;
    const message = "A graph with a breakpoint was compiled with checkpointer: false, so it could never go on from it";
    void this.#run.stop(new TaskError(message, { code: "unsafe_call" }));
  }

  /** Is shown each checkpoint before it is stored. If the graph stops there, it gives the way to ask once it is. */
  noteAt(checkpoint: Checkpoint, { source }: CheckpointMetadata): (() => void) | undefined {
    if (!this.#any) return undefined;
    const after = source === "loop" ? among(this.#after, this.#running) : [];
    this.#running = this.#nodesNextAt(checkpoint);
    const before = among(this.#before, this.#running);
    if (before.length + after.length === 0) return undefined;
    const question = questionAt(checkpoint, before, after);
    this.#run.note(keyAt(checkpoint), question, "replay");
    return () => void this.#decision(checkpoint, question);
  }

  /** Is shown the checkpoint that the graph begins from. Its note counts even if new code has no breakpoint there. */
  async beforeGoingOn(checkpoint: Checkpoint): Promise<void> {
    if (this.#any) this.#running = this.#nodesNextAt(checkpoint);
    const note = noteAt(this.#run.stored, keyAt(checkpoint));
    if (!note) return;
    const goesOn = this.#decision(checkpoint, Message.parse(note.value));
    if (goesOn === undefined) throw new GraphInterrupt();
    if (goesOn) return;
    const refusal = { code: "stopped_at_breakpoint", state: "rejected" } as const;
    await this.#run.stop(new TaskError("The graph was told not to go on from its breakpoint", refusal));
  }

  /** Undefined while the run must wait. An answer that is neither a yes nor a no leads to the question again. */
  #decision(checkpoint: Checkpoint, question: Message): boolean | undefined {
    for (let round = 1; ; round++) {
      const text = round === 1 ? question.text : `${question.text}\n${AGAIN}`;
      const answer = answerOrWait(this.#run, `${keyAt(checkpoint)}/${round}`, { ...question, text });
      if (!answer) return undefined;
      if (typeof answer.data === "boolean") return answer.data;
      const words = answer.text.replace(/[\s.!。！]+/g, " ").trim();
      if (YES.test(words.toLowerCase())) return true;
      if (NO.test(words.toLowerCase())) return false;
    }
  }

  #nodesNextAt({ channel_values: values, channel_versions: versions, versions_seen: seen }: Checkpoint): string[] {
    const { nodes, channels } = this.#graph;
    const isTriggered = (node: string, channel: string): boolean =>
      Number(versions[channel] ?? 0) > Number(seen[node]?.[channel] ?? 0) &&
      channels[channel]?.fromCheckpoint(values[channel]).isAvailable() === true;
    const triggered = Object.entries(nodes).flatMap(([node, { triggers }]) =>
      triggers.some((channel) => isTriggered(node, channel)) ? node : [],
    );
    return [...new Set([...triggered, ...sendsIn(values[SENDS_CHANNEL])])];
  }
}

function among(breakpoints: Nodes, nodes: string[]): string[] {
  return nodes.filter((node) => (breakpoints === "*" ? node !== START : breakpoints.includes(node)));
}

/** The usual breakpoint is before a graph's tools, so the calls that its model has just asked for are shown. */
function questionAt({ channel_values: { messages } }: Checkpoint, before: string[], after: string[]): Message {
  const last: unknown = Array.isArray(messages) ? messages.at(-1) : undefined;
  const calls = AIMessage.isInstance(last) ? (last.tool_calls ?? []) : [];
  const lines = calls.slice(0, SHOWN_CALLS).map(({ name, args }) => {
    const call = `${name} ${JSON.stringify(args)}`;
    return call.length > SHOWN_LENGTH ? `- ${call.slice(0, SHOWN_LENGTH)}…` : `- ${call}`;
  });
  if (calls.length > SHOWN_CALLS) lines.push(`- and ${calls.length - SHOWN_CALLS} more`);
  const places = Object.entries({ after, before }).flatMap(([side, nodes]) =>
    nodes.length > 0 ? `${side} ${nodes.join(", ")}` : [],
  );
  const shown = lines.length > 0 ? `\nIts model has asked for:\n${lines.join("\n")}\n` : " ";
  const text = `The graph has stopped ${places.join(" and ")}.${shown}Go on?`;
  return Message.parse(asStored({ text, data: { breakpoint: { before, after } } }));
}
