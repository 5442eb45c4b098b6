import { setImmediate } from "node:timers/promises";
import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { BaseMessage } from "@langchain/core/messages";
import { isGraphBubbleUp } from "@langchain/langgraph";
import type { z } from "zod";
import { nameOf } from "../../../sdk/agent.ts";
import type { CallOptions, RequestTo, ResultOf } from "../../../sdk/context.ts";
import type { Agent, AgentContext, AgentInfo, Tool } from "../../../sdk/index.ts";
import { asStored } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import type { Entry } from "../history/entry.ts";
import { checkSize, clipMessage, LIMITS } from "../limits.ts";
import type { Reply } from "../models/fleet-model.ts";
import { never, type Run } from "../run/run.ts";
import { loadSkills } from "../tools/load-skills.ts";
import { ask } from "./ask.ts";
import { callTool, outputOf } from "./call-tool.ts";
import { conversation } from "./conversation.ts";
import { frames, uniqueKey, type Flow, type Frame, type MakeCall } from "./frame.ts";
import { map } from "./map.ts";
import { delegate, handOff, reachableAgents } from "./other-agents.ts";
import { perform } from "./perform.ts";
import { attach, think } from "./report.ts";
import { sleep, waitFor } from "./timed-waits.ts";
import { watchRaces } from "./watch-races.ts";

/** What is built once for an agent, and shared by all its runs. */
export interface AgentParts {
  model: BaseChatModel;
  /** The same model without LangChain around it, for a caller that stores the replies itself. */
  askModel: Reply;
  makeCall: MakeCall;
  /** The frame of the code that is executing. It throws outside a run. */
  currentFrame(this: void): Frame;
}

/** The outermost frame of a run, with the `ctx` that its agent is given. */
export function rootFrame(run: Run, flow: Flow, { model, makeCall }: AgentParts): Frame {
  const frame = (): Frame => {
    const current = frames.getStore();
    // A library's callback can arrive outside the run's asynchronous context, or inside another run's.
    return current?.run === run ? current : root;
  };
  let messages: BaseMessage[] | undefined;

  const context: AgentContext = {
    ...run.accepted,
    model,
    signal: run.signal,
    get messages() {
      return (messages ??= conversation(run.request));
    },
    write: (text) => run.journal.append(`${text}`),
    think: (text) => think(frame(), text),
    artifact: (artifact) => attach(frame(), artifact),
    call: async <Output extends z.ZodObject>(tool: Tool<z.ZodObject, Output>, input: unknown, options?: CallOptions) =>
      trusted<z.output<Output>>(outputOf(await callTool(frame(), tool, input, scoped(tool.name, options)))),
    ask: (question, options) => ask(frame(), question, options),
    sleep: (name, until) => sleep(frame(), name, until),
    waitFor: async <Data>(name: string, options?: object) =>
      trusted<{ data: Data } | null>(await waitFor(frame(), name, options)),
    delegate: async <Target extends string | Agent>(agent: Target, request: RequestTo<Target>, options?: CallOptions) =>
      trusted<ResultOf<Target>>(await delegate(frame(), nameOf(agent), request, scoped(nameOf(agent), options))),
    map: async <Target extends string | Agent>(agent: Target, requests: unknown, options?: object) =>
      trusted<ResultOf<Target>[]>(await map(frame(), nameOf(agent), requests, options)),
    handoff: (agent, note = "") => handOff(frame(), nameOf(agent), note),
    step: async <Value>(name: string, compute: () => Value | Promise<Value>) =>
      trusted<Value>(await step(frame(), name, compute)),
    agents: async () => trusted<AgentInfo[]>(await reachableAgents(frame())),
    skills: () => loadSkills(run.agent),
  };
  watchRaces(run, context);
  const root: Frame = { run, flow, context, within: [], makeCall };
  return root;
}

/** For code that needs no checkpoint: it runs again from the top, and finds its results in its history. */
export function functionFrame(run: Run, parts: AgentParts): Frame {
  const place = { prefix: "", uses: new Map<string, number>() };
  const flow: Flow = {
    place: () => place,
    // The call hangs, where an exception could be caught, and the function's other branches go as far as they can.
    suspend(_key, wait) {
      run.waitFor(wait);
      return run.pauseWhenQuiet();
    },
    beforeEffect: () => run.save(),
  };
  return rootFrame(run, flow, parts);
}

/** A key need only differ from those of other calls to the same tool or agent. */
function scoped(name: string, options: CallOptions | undefined): string | undefined {
  return options?.key === undefined ? undefined : `${name}/${options.key}`;
}

/** The value was checked, or made by the caller's own code, before it went through JSON and lost its type. */
function trusted<Value>(value: unknown): Value {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion
  return value as Value;
}

/** Computes a value once for the task. It reaches Postgres before any effect that follows it. */
function step(frame: Frame, name: string, compute: () => unknown): Promise<unknown> {
  const key = uniqueKey(frame, `step/${name}`, "give each step its own name");
  const live = (inside: Frame): Promise<unknown> => runStep(inside, name, compute);
  return perform(frame, { key, kind: "step", name, live });
}

async function runStep({ run, within }: Frame, name: string, compute: () => unknown): Promise<unknown> {
  const span = run.recorder.begin("step", name, {});
  const usesContext = (): boolean | undefined => within.at(-1)?.usesContext;
  try {
    const computed = await compute();
    const own = within.at(-1);
    if (own?.usesContext) await requireAwaited(run, own.entry);
    checkSize(LIMITS.step, computed);
    const value = asStored(computed);
    // A copy, because the agent may change its value before the span is written.
    span.end({ output: structuredClone(value), usesContext: usesContext() });
    run.journal.saveSoon();
    return value;
  } catch (error) {
    const failure = { code: "step_error", message: clipMessage(messageOf(error)) };
    span.end(isGraphBubbleUp(error) ? { cutOff: true } : { error: failure, usesContext: usesContext() });
    throw error;
  }
}

async function requireAwaited(run: Run, step: Entry): Promise<void> {
  if (step.inner.every(({ result }) => result)) return;
  const timeline = run.history.timelineOf(step.key);
  // A delegation that has only just been made has not come to its wait.
  await setImmediate().finally(timeline.activity.hold());
  try {
    await run.waits.requireAwaited(timeline, step);
  } catch (error) {
    run.uncaught.threw(error);
    await never();
  }
  if (run.over) await never();
}
