import { Annotation, END, interrupt, START, StateGraph } from "@langchain/langgraph";
import {
  defineAgent,
  defineConfig,
  ToolError,
  type Agent,
  type AgentContext,
  type GraphKit,
} from "../../../sdk/index.ts";
import { builds } from "../builds.ts";
import { forms, readScript, wording, type Script, type Step } from "../script.ts";
import { awaitSignal, reminder, race, RandomModel, sleep } from "./coded-steps.ts";
import { HANDED_OVER, ScriptModel } from "./script-model.ts";
import { moment, quote, tools } from "./tools.ts";

// One agent in each form, each of which follows the script in its task's text.

const common = {
  description: "Follows a drill script",
  tools: [...Object.values(tools), quote],
  delegates: [...forms],
  handoffs: [...forms],
  // One task can meet every crash in the drill.
  attempts: 10,
};

async function begin(ctx: AgentContext): Promise<Script> {
  const script = readScript(ctx.text);
  return script.handoff && !ctx.handedOver ? ctx.handoff(script.handoff) : script;
}

async function take(ctx: AgentContext, step: Step, isReworded: boolean): Promise<string> {
  const { label } = step;
  if (step.kind === "race") return race(ctx, step);
  if (step.kind === "sleep") return sleep(ctx, step);
  if (step.kind === "signal") return awaitSignal(ctx, step);
  if (step.kind === "reminder") return reminder(ctx, step, isReworded);
  if (step.kind === "map") {
    const requests = step.scripts.map((script) => JSON.stringify(script));
    return (await ctx.map(step.agent, requests, { concurrency: 2, key: label })).map(({ text }) => text).join("&");
  }
  if (step.kind === "ask") return (await ctx.ask(label)).text;
  if (step.kind === "delegate")
    return (await ctx.delegate(step.agent, JSON.stringify(step.script), { key: label })).text;
  try {
    return (await ctx.call(tools[step.kind], { label }, { key: label })).label;
  } catch (error) {
    if (error instanceof ToolError && error.code === "rejected") return "refused";
    throw error;
  }
}

async function stream(ctx: AgentContext, script: Script, results: string[]): Promise<string> {
  const words = wording(script, results);
  for (const word of words) {
    ctx.write(word);
    await moment();
  }
  return words.join("");
}

const State = Annotation.Root({ stage: Annotation<number>, results: Annotation<string[]>, answer: Annotation<string> });

function scriptGraph({ context }: GraphKit, isReworded: boolean) {
  return new StateGraph(State)
    .addNode("next", async ({ stage, results }) => {
      await moment();
      const script = await begin(context());
      const steps = script.stages[stage];
      if (!steps) return { answer: await stream(context(), script, results) };
      // A lone question goes through LangGraph's own interrupt(), so that both ways of asking are drilled.
      const [first] = steps;
      const words =
        steps.length === 1 && first?.kind === "ask"
          ? [interrupt<string, string>(first.label)]
          : await Promise.all(steps.map((step) => take(context(), step, isReworded)));
      return { stage: stage + 1, results: [...results, ...words] };
    })
    .addEdge(START, "next")
    .addConditionalEdges("next", ({ answer }) => (answer ? END : "next"))
    .compile();
}

function codedAgents({ version, isReworded }: { version: string; isReworded: boolean }): Agent[] {
  const coded = { ...common, version, model: new RandomModel({}) };
  return [
    defineAgent({
      ...coded,
      name: "function",
      async run(ctx) {
        const script = await begin(ctx);
        const results: string[] = [];
        for (const steps of script.stages)
          results.push(...(await Promise.all(steps.map((step) => take(ctx, step, isReworded)))));
        return stream(ctx, script, results);
      },
    }),
    defineAgent({
      ...coded,
      name: "graph",
      graph: (kit) => scriptGraph(kit, isReworded),
      input: () => ({ stage: 0, results: [], answer: "" }),
      output: ({ answer }) => answer,
    }),
  ];
}

// Only workers are given a build. The tools are the same in all of them.
const versions = new Map(Object.entries(builds)).get(process.env.TASKFLEET_BUILD_ID ?? "") ?? builds.original;

export default defineConfig({
  agents: [
    ...versions.flatMap(codedAgents),
    defineAgent({
      ...common,
      name: "instructed",
      model: new ScriptModel({}),
      instructions: ({ handedOver }) => (handedOver ? HANDED_OVER : "Follow the script."),
    }),
    defineAgent({
      ...common,
      name: "ticker",
      run: async (ctx) => (await ctx.call(tools.elsewhere, { label: ctx.taskId })).label,
    }),
  ],
});
