import type { Agent } from "../../../sdk/index.ts";
import { storeReplies } from "../actions/call-model.ts";
import { listedAgents } from "../actions/other-agents.ts";
import type { Frame } from "../frame.ts";
import { Meter } from "../metering.ts";
import { createAgentModel } from "../models/agent-model.ts";
import type { ModelHost } from "../models/model-host.ts";
import { recordCalls } from "../models/record-calls.ts";
import type { OpenSpan } from "../recorder.ts";
import type { Run } from "../run.ts";
import type { Runtime } from "../runtime.ts";
import { functionAgent } from "./function-agent.ts";
import { graphAgent } from "./graph-agent.ts";
import { instructedAgent } from "./instructed-agent.ts";
import { withListedTools } from "./mounted-tools.ts";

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
