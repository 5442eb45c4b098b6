import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { afterAll, beforeAll } from "vitest";
import { defineAgent, type Agent, type GraphKit } from "../../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../../support/fleet.ts";
import { guardedNote, note, notesConfig } from "../../support/notes.ts";

export const Log = Annotation.Root({
  log: Annotation<string[]>({ reducer: (all, more) => [...all, ...more], default: () => [] }),
});

export const quickRetry = { initialInterval: 1, jitter: false, logWarning: false };

/** A graph whose one node adds a line to the log. */
export const oneNode = (node: () => unknown, options = {}) =>
  new StateGraph(Log).addNode("node", async () => ({ log: [String(await node())] }), options).addEdge(START, "node");

/** By default the request is the log's first line, and the log is the answer. */
export function graphAgent(
  name: string,
  graph: (kit: GraphKit) => { invoke(input: never): Promise<unknown> },
  options: object = {},
): Agent {
  return defineAgent({
    name,
    description: name,
    tools: [note, guardedNote],
    graph,
    input: ({ text }) => ({ log: [text] }),
    output: (state) => (state as typeof Log.State).log.join(" "),
    ...options,
  });
}

/** One fleet for a file, with the agents that its tests have declared by the time that they run. */
export function sharedFleet() {
  const agents: Agent[] = [];
  let fleet: TestFleet;
  beforeAll(async () => void (fleet = await startTestFleet({ agents, include: [notesConfig] })));
  afterAll(() => fleet.stop());
  return {
    agents,
    fleet: () => fleet,
    /** Gives the way to send the agent a request. */
    declare: (...given: Parameters<typeof graphAgent>) => {
      agents.push(graphAgent(...given));
      return (text = "go", contextId?: string) => fleet.client.submit({ agent: given[0], text, contextId, wait: true });
    },
    answer: ({ id }: { id: string }, text = "yes", data?: unknown) =>
      fleet.client.answer(id, { text, data, wait: true }),
  };
}
