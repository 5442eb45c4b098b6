import { END, Send, START, StateGraph } from "@langchain/langgraph";
import type { GraphKit } from "../../sdk/index.ts";
import { critic } from "./nodes/critic.ts";
import { executor, jobsOf, type Job } from "./nodes/executor.ts";
import { clarify, planner } from "./nodes/planner.ts";
import { toolRouter, wasRefused } from "./nodes/tool-router.ts";
import { writer } from "./nodes/writer.ts";
import { MAX_ROUNDS, State } from "./state.ts";

export function analystGraph(kit: GraphKit) {
  function afterRouting(state: State): string | Send[] {
    if (wasRefused(state)) return state.round < MAX_ROUNDS ? "planner" : "writer";
    if (state.calls.length > 0) return jobsOf(state, kit).map((job) => new Send("executor", job));
    return state.routed.length < state.plan.length ? "tool_router" : "writer";
  }

  return new StateGraph(State)
    .addNode("planner", (state) => planner(kit, state))
    .addNode("clarify", (state) => clarify(kit, state))
    .addNode("tool_router", (state) => toolRouter(kit, state))
    .addNode("executor", (job: Job) => executor(kit, job))
    .addNode("writer", (state) => writer(kit, state))
    .addNode("critic", (state) => critic(kit, state))
    .addEdge(START, "planner")
    .addConditionalEdges("planner", ({ question }) => (question ? "clarify" : "tool_router"))
    .addEdge("clarify", "planner")
    .addConditionalEdges("tool_router", afterRouting)
    .addEdge("executor", "tool_router")
    .addEdge("writer", "critic")
    .addConditionalEdges("critic", ({ critique }) => (critique ? END : "planner"))
    .compile();
}
