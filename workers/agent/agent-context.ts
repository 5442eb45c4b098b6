import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { BaseMessage } from "@langchain/core/messages";
import type { z } from "zod";
import type { CallOptions } from "../../sdk/context.ts";
import type { AgentContext, AgentInfo, ChildResult, Tool } from "../../sdk/index.ts";
import { ask } from "./actions/ask.ts";
import { callTool, outputOf } from "./actions/call-tool.ts";
import { delegate, handOff, reachableAgents } from "./actions/other-agents.ts";
import { attach, think } from "./actions/report.ts";
import { step } from "./actions/step.ts";
import { conversation } from "./conversation.ts";
import type { Flow, Frame } from "./frame.ts";
import type { Run } from "./run.ts";
import { loadSkills } from "./skills/load-skills.ts";

/** The outermost frame of a run, with the `ctx` that its agent is given. */
export function rootFrame(run: Run, flow: Flow, model: BaseChatModel): Frame {
  const frame = (): Frame => {
    const current = run.runtime.frames.getStore();
    // A library's callback can arrive outside the run's asynchronous context, or inside another run's.
    return current?.run === run ? current : root;
  };
  let messages: BaseMessage[] | undefined;

  const context: AgentContext = {
    ...run.request,
    model,
    signal: run.signal,
    get messages() {
      return (messages ??= conversation(run.request));
    },
    write: (text) => run.journal.append(text),
    think: (text) => think(frame(), text),
    artifact: (artifact) => attach(frame(), artifact),
    call: async <Output extends z.ZodObject>(tool: Tool<z.ZodObject, Output>, input: unknown, options?: CallOptions) =>
      trusted<z.output<Output>>(outputOf(await callTool(frame(), tool, input, scoped(tool.name, options)))),
    ask: (question, options) => ask(frame(), question, options),
    delegate: async (agent, request, options) =>
      trusted<ChildResult>(await delegate(frame(), agent, request, scoped(agent, options))),
    handoff: (agent, note = "") => handOff(frame(), agent, note),
    step: async <Value>(name: string, compute: () => Value | Promise<Value>) =>
      trusted<Value>(await step(frame(), name, compute)),
    agents: async () => trusted<AgentInfo[]>(await reachableAgents(frame())),
    skills: () => loadSkills(run.agent),
  };
  const root: Frame = { run, flow, context, within: [] };
  return root;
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
