import { hostAdoptedTools } from "../../../sdk/adopt-tool.ts";
import type { FunctionAgent } from "../../../sdk/agent.ts";
import type { Agent, AgentInfo, StoreOptions } from "../../../sdk/index.ts";
import { fingerprint, type Queryable } from "../../../shared/db/index.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { asListed, isMounted } from "../../../shared/tools/index.ts";
import { functionFrame, type AgentParts } from "../context/agent-context.ts";
import { storeReplies } from "../context/call-model.ts";
import { frames, type Frame, type MakeCall } from "../context/frame.ts";
import { listedAgents } from "../context/other-agents.ts";
import { recordCalls } from "../context/record-calls.ts";
import { storedItems } from "../langgraph/store/stored-items.ts";
import { StoredCheckpoints } from "../langgraph/stored-checkpoints.ts";
import { chooseAgentModel, type AgentModel } from "../models/agent-model.ts";
import { FleetModel, type Reply } from "../models/fleet-model.ts";
import { traitsOf, type ModelTraits } from "../models/model-traits.ts";
import { adoptOwnModels } from "../own-models/call-own-model.ts";
import { callAdopted } from "../own-tools/adopted-tool.ts";
import { warnOnce } from "../own-tools/unadopted-tools.ts";
import type { Execute } from "../run/run-task.ts";
import type { Run, Runtime } from "../run/run.ts";
import { readCheckpointedLoop, type LoopSoFar } from "./checkpointed-loop.ts";
import { graphAgent, type GraphDependencies } from "./graph-agent.ts";
import { instructedAgent } from "./instructed-agent.ts";
import { accepting, answerWith } from "./typed-data.ts";

/** Where an agent's results come from, when its history does not have them. */
export interface AgentDependencies extends GraphDependencies {
  settings: Pick<Settings, "model">;
  makeCall: MakeCall;
  askModel(model: AgentModel, currentFrame: () => Frame): Reply;
  /** What the model passes for, where the offline engine has taken its place. */
  modelTraits?: ModelTraits;
  readCheckpointedLoop(this: void, run: Run): Promise<LoopSoFar>;
}

/** A worker's dependencies: calls are really made, models are really asked, and checkpoints are in Postgres. */
export function liveDependencies(
  db: Queryable,
  { settings, log }: Pick<Runtime, "settings" | "log">,
  store?: StoreOptions,
): AgentDependencies {
  return {
    settings,
    noticeTools: warnOnce(log),
    makeCall: (action, inside, entry) => action.live(inside, entry),
    askModel: recordCalls,
    readCheckpointedLoop: (run) => readCheckpointedLoop(run, db),
    openCheckpoints: (run, graph, suspensions) => new StoredCheckpoints(run, db, graph, suspensions),
    openItems: storedItems(db, settings, store),
    graphCallbacks: [],
  };
}

/** Builds an agent's model, tools and graph, once for all its runs. An agent has one of three forms. */
export function prepareAgent(agent: Agent, dependencies: AgentDependencies): Execute {
  hostAdoptedTools(callAdopted);
  adoptOwnModels();
  const parts = partsOf(agent, dependencies);
  if (agent.run) return accepting(agent, functionAgent(agent, parts));
  const execute = withListings(agent, (listed, typed) =>
    listed.graph
      ? graphAgent(listed, parts, typed, dependencies)
      : instructedAgent(listed, parts, typed, dependencies.readCheckpointedLoop),
  );
  return accepting(agent, execute);
}

export function partsOf(agent: Agent, dependencies: AgentDependencies): AgentParts {
  const currentFrame = (): Frame => {
    const frame = frames.getStore();
    if (!frame) throw new Error(`The model, tools and context of ${agent.name} work only while it is running a task`);
    return frame;
  };
  const askModel = dependencies.askModel(chooseAgentModel(agent, dependencies.settings.model), currentFrame);
  const traits = dependencies.modelTraits ?? traitsOf(agent.model, dependencies.settings.model.name);
  const model = new FleetModel(storeReplies(askModel, currentFrame), traits);
  return { model, askModel, makeCall: dependencies.makeCall, currentFrame };
}

function functionAgent(agent: FunctionAgent, parts: AgentParts): Execute {
  return async (run) => {
    const frame = functionFrame(run, parts);
    const value = await frames.run(frame, () => agent.run(frame.context));
    const written = run.journal.answer;
    return answerWith(run, agent.returns ? value : (value ?? written), written);
  };
}

/**
 * A model must be shown a mounted tool as its server lists it, and what its `typed` delegates accept and return. This
 * worker may know neither, so it reads what has been registered, and builds the agent again when that changes.
 */
export function withListings<Form extends Agent, Result>(
  agent: Form,
  build: (agent: Form, typed: AgentInfo[]) => (run: Run) => Promise<Result>,
): (run: Run) => Promise<Result> {
  const { tools = [] } = agent;
  const hasMounted = tools.some(isMounted);
  let built = { from: fingerprint([[], []]), execute: build(agent, []) };
  if (!hasMounted && !agent.delegates?.length) return built.execute;

  return async (run) => {
    const registered = hasMounted ? await run.read(run.runtime.registry.tools()) : undefined;
    const listings = registered ? tools.map((tool) => registered.find(({ name }) => name === tool.name)) : [];
    const typed = (await listedAgents(run, "delegates")).filter(({ accepts, returns }) => accepts ?? returns);
    const from = fingerprint([listings, typed]);
    if (from !== built.from) {
      const listed = tools.map((tool, at) => (isMounted(tool) && listings[at] ? asListed(tool, listings[at]) : tool));
      built = { from, execute: build({ ...agent, tools: listed }, typed) };
    }
    return built.execute(run);
  };
}
