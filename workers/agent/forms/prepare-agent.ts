import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { FunctionAgent } from "../../../sdk/agent.ts";
import type { Agent } from "../../../sdk/index.ts";
import { fingerprint } from "../../../shared/db/json.ts";
import { asListed, isMounted } from "../../../shared/tools/mounted.ts";
import { rootFrame } from "../context/agent-context.ts";
import { storeReplies } from "../context/call-model.ts";
import type { Flow, Frame } from "../context/frame.ts";
import { listedAgents } from "../context/other-agents.ts";
import { recordCalls } from "../context/record-calls.ts";
import { createAgentModel } from "../models/agent-model.ts";
import type { ModelHost } from "../models/provider.ts";
import { Meter } from "../run/metering.ts";
import type { OpenSpan } from "../run/recorder.ts";
import type { Run } from "../run/run.ts";
import type { Runtime } from "../run/runtime.ts";
import { graphAgent } from "./graph-agent.ts";
import { instructedAgent } from "./instructed-agent.ts";

/** Runs an agent's code for one run, to its answer or to a wait. */
export type Execute = (run: Run) => Promise<{ answer: unknown } | "paused">;

/** Builds an agent's model, tools and graph, once for all its runs. */
export function prepareAgent(agent: Agent, runtime: Runtime): Execute {
  const currentFrame = (): Frame => {
    const frame = runtime.frames.getStore();
    if (!frame) throw new Error(`The model, tools and context of ${agent.name} work only while it is running a task`);
    return frame;
  };
  const model = createAgentModel(
    agent,
    runtime.settings.model,
    (span) => modelHost(currentFrame().run, span),
    (reply, name) =>
      storeReplies(runtime.playback?.model(reply) ?? recordCalls(reply, name, currentFrame), currentFrame),
  );
  if (agent.run) return functionAgent(agent, model);
  return withListedTools(agent, (listed) =>
    listed.graph ? graphAgent(listed, model, currentFrame, runtime.log) : instructedAgent(listed, model, currentFrame),
  );
}

function modelHost(run: Run, span: OpenSpan | undefined): ModelHost {
  const { request, signal, journal } = run;
  const meter = new Meter(run);
  return {
    request,
    signal,
    agents: () => listedAgents(run, "delegates", "handoffs"),
    think: (text) => journal.emit({ type: "thought", data: { text } }),
    pay: (provider) => meter.pay(provider).then(() => () => journal.refund("modelCalls")),
    replied: (tokens, provider) => meter.count(provider.name, tokens, span),
    waitOut: (outage) => run.stop(outage),
  };
}

export function functionAgent(agent: FunctionAgent, model: BaseChatModel): Execute {
  return async (run) => {
    const frame = functionFrame(run, model);
    const answer = await run.runtime.frames.run(frame, () => agent.run(frame.context));
    return { answer: answer ?? run.journal.answer };
  };
}

/** For code that needs no checkpoint: it runs again from the top, and finds its results in its history. */
export function functionFrame(run: Run, model: BaseChatModel): Frame {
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
  return rootFrame(run, flow, model);
}

/**
 * A model must be shown a mounted tool as its server lists it. A worker never connects to that server, so it reads
 * what the tool service has registered, and builds the agent again when that changes.
 */
export function withListedTools<Form extends Agent, Result>(
  agent: Form,
  build: (agent: Form) => (run: Run) => Promise<Result>,
): (run: Run) => Promise<Result> {
  const { tools = [] } = agent;
  let built = { from: "", execute: build(agent) };
  if (!tools.some(isMounted)) return built.execute;

  return async (run) => {
    const registered = await run.read(run.runtime.registry.tools());
    const listings = tools.map((tool) => registered.find(({ name }) => name === tool.name));
    const from = fingerprint(listings);
    if (from !== built.from) {
      const listed = tools.map((tool, at) => (isMounted(tool) && listings[at] ? asListed(tool, listings[at]) : tool));
      built = { from, execute: build({ ...agent, tools: listed }) };
    }
    return built.execute(run);
  };
}
