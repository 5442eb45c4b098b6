import type { RunnableConfig } from "@langchain/core/runnables";
import { StructuredTool } from "@langchain/core/tools";
import { isGraphBubbleUp } from "@langchain/langgraph";
import { isAdopted } from "../../../sdk/adopt-tool.ts";
import { causeOf } from "../../../shared/errors.ts";
import type { Log } from "../../../shared/log.ts";
import { MAX_OUTPUT_BYTES } from "../../../shared/tools/index.ts";
import { frames, type Frame } from "../context/frame.ts";
import { storeError } from "../history/stored-error.ts";
import { never, type Run } from "../run/run.ts";
import { sizeOf } from "../size-of.ts";
import { failWith } from "./adopted-tool.ts";
import { readInvocation, type Invocation } from "./arguments.ts";
import { onlyChangesState, type FoundTool, type GraphContents } from "./find-tools.ts";
import { handOver, returnedBy, reviveResult, storeResult } from "./results.ts";

// A tool that a graph runs by itself is outside the ledger. The fleet says so once, and keeps its results in the trace,
// so that a replay can stand in for it.

const MAX_NAMED = 8;

/** Is told of an agent's tools that are not adopted, as often as they are seen. */
export type NoticeTools = (agent: string, tools: string[]) => void;

interface Watch {
  contents: GraphContents;
  fleetTools: string[];
  notice(tool: string): void;
  /** The names of those that have been let run, since they only change the state. */
  harmless: Set<string>;
}

const watches = new WeakMap<Run, Watch>();
let isIntercepting = false;

/** Warns of each tool once for each agent, however often its graph is built. */
export function warnOnce(log: Log): NoticeTools {
  const told = new Set<string>();
  return (agent, tools) => {
    const names = [...new Set(tools)].filter((tool) => !told.has(`${agent} ${tool}`));
    if (names.length === 0) return;
    for (const tool of names) told.add(`${agent} ${tool}`);
    const more = names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : "";
    const [first = ""] = names;
    // The quotes are single, so that the line can be copied from a log that is JSON.
    log.warn(
      { agent },
      `a crash can repeat a call to ${names.slice(0, MAX_NAMED).join(", ")}${more}. To prevent that, give the graph ` +
        `adoptTool(${first.replaceAll(/\W/g, "_")}, { kind: 'external' }) in the tool's place, or 'read' if it changes nothing`,
    );
  };
}

/** Notices the tools that a compiled graph shows, and gives the way to have a run's calls watched for the rest. */
export function watchTools(
  agent: string,
  { contents, toolNames }: { contents: GraphContents; toolNames: string[] },
  notice: NoticeTools,
): (run: Run) => void {
  const watch: Watch = {
    contents,
    fleetTools: toolNames,
    notice: (tool) => notice(agent, [tool]),
    harmless: new Set(),
  };
  const unguarded = contents.tools.filter((tool) => !isAdopted(tool) && isOwn(tool, watch));
  notice(
    agent,
    unguarded.flatMap(({ name }) => (contents.fileTools.has(name) ? [] : name)),
  );
  intercept();
  return (run) => void watches.set(run, watch);
}

/** Whether a replay may let the tool of this name run, which is starting. */
export function isHarmless(name: string): boolean {
  const run = frames.getStore()?.run;
  return Boolean(run && watches.get(run)?.harmless.has(name));
}

function isOwn(tool: FoundTool, { fleetTools, contents, harmless }: Watch): boolean {
  if (fleetTools.includes(tool.name)) return false;
  if (!onlyChangesState(tool, contents)) return true;
  harmless.add(tool.name);
  return false;
}

/**
 * A callback can neither answer in a tool's place nor learn the name of one that is a class. So this wraps the method
 * that every LangChain tool's `invoke` leads to. Outside the run of a graph it changes nothing.
 */
function intercept(): void {
  if (isIntercepting) return;
  isIntercepting = true;
  // oxlint-disable-next-line typescript/unbound-method -- It is applied to its tool below.
  const { call } = StructuredTool.prototype;
  function watched(
    this: StructuredTool,
    input: unknown,
    config?: RunnableConfig,
    ...rest: unknown[]
  ): Promise<unknown> {
    const code = async (): Promise<unknown> => Reflect.apply(call, this, [input, config, ...rest]);
    const frame = frames.getStore();
    const watch = frame && watches.get(frame.run);
    // Inside an adopted tool, that one answers for all that it does.
    const isCovered = frame?.within.some(({ entry }) => entry.kind !== "step");
    if (!frame || !watch || isCovered || !isOwn(this, watch)) return code();

    const { name } = this;
    if (name === "execute" || !watch.contents.fileTools.has(name)) watch.notice(name);
    const invocation = frame.within.length === 0 ? ifStorable(() => readInvocation(input, config)) : undefined;
    if (!invocation) return code();
    return (frame.run.runtime.tools.gate ? record : playBack)(frame, name, invocation, code);
  }
  Reflect.set(StructuredTool.prototype, "call", watched);
}

/** What is no JSON, or too much of it, goes unrecorded, and must not keep the tool from working. */
function ifStorable<Value>(convert: () => Value): Value | undefined {
  try {
    const value = convert();
    return sizeOf(value, MAX_OUTPUT_BYTES).total <= MAX_OUTPUT_BYTES ? value : undefined;
  } catch {
    return undefined;
  }
}

type Code = () => Promise<unknown>;

async function record({ run }: Frame, name: string, { given, callId }: Invocation, code: Code): Promise<unknown> {
  const span = run.recorder.begin("tool", name, { input: given, foreign: true });
  const returned = await returnedBy(code).catch((error: unknown) => {
    const failure = { code: "tool_error", message: causeOf(error) };
    span.end(isGraphBubbleUp(error) ? { cutOff: true } : { error: failure, output: storeError(error) });
    throw error;
  });
  span.end({ output: ifStorable(() => storeResult(returned, callId)) });
  return handOver(returned);
}

async function playBack({ run }: Frame, name: string, invocation: Invocation, code: Code): Promise<unknown> {
  const { request, claim, signal, runtime } = run;
  const meta = { taskId: request.taskId, lease: claim.lease, key: name };
  const reply = await runtime.tools.call({ name, arguments: invocation.given, meta, timeoutMs: 0, signal });
  const call = { id: invocation.callId, name };
  if (reply.status === "error") return failWith(reply, call);
  if (reply.status !== "ok") return never();
  // The trace does not have the result, so the replay's guard refuses the tool as it starts.
  if (reply.output === undefined) return code();
  return handOver(await reviveResult(reply.output, call));
}
