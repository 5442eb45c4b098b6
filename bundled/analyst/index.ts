import { defineAgent, defineConfig, remember } from "../../sdk/index.ts";
import { providerSettings } from "../outside/settings.ts";
import { analystGraph } from "./graph.ts";
import { analystRules } from "./offline/rules.ts";
import { sampleData } from "./sample-data.ts";
import { FRESH } from "./state.ts";
import { migrations } from "./tables.ts";
import { analystTools } from "./tools/index.ts";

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
