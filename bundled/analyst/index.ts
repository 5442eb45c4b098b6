import { END, Send, START, StateGraph } from "@langchain/langgraph";
import { defineAgent, defineConfig, remember, type GraphKit } from "../../sdk/index.ts";
import { providerSettings } from "../outside/settings.ts";
import { critic, writer } from "./nodes/answer.ts";
import { executor, jobsOf, type Job } from "./nodes/executor.ts";
import { clarify, planner } from "./nodes/planner.ts";
import { toolRouter, wasRefused } from "./nodes/tool-router.ts";
import { analystRules } from "./offline/rules.ts";
import { FRESH, MAX_ROUNDS, State } from "./state.ts";
import { migrations, sampleData } from "./tables.ts";
import { analystTools } from "./tools/index.ts";

function analystGraph(kit: GraphKit) {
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

export const analyst = defineAgent({
  name: "analyst",
  description: "Analyses business data with SQL and Python, draws charts, and searches the knowledge base and the web.",
  examples: [
    "Chart sales by region",
    "Search the knowledge base for the refund policy",
    "Run this SQL: SELECT product, sum(units) FROM sales GROUP BY product",
    "Run this Python: sum(n * n for n in range(9))",
    "Repair this JSON: {size: 'large',}",
    "按地区绘制销售额图表",
    "在知识库中搜索差旅报销",
  ],
  tags: `sql, python, json, chart, plot, sales, revenue, knowledge base, workspace, web, 图表, 饼图, 柱状图, 折线图, 销售, 知识库, 工作区`.split(
    ", ",
  ),
  tools: [...analystTools, remember],
  profile: true,
  graph: analystGraph,
  input: () => FRESH,
  output: ({ answer }) => answer,
  // Its nodes act only through tools, so any of them may run twice.
  checkpoints: "effects",
  offline: analystRules,
});

export const analystConfig = defineConfig({
  agents: [analyst],
  migrations,
  sampleData,
  check: () => void providerSettings(),
});
