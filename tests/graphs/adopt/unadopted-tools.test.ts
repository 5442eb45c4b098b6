import { StructuredTool, tool } from "@langchain/core/tools";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createReactAgent, ToolNode } from "@langchain/langgraph/prebuilt";
import { createSupervisor } from "@langchain/langgraph-supervisor";
import { createDeepAgent } from "deepagents";
import { createAgent, createMiddleware, todoListMiddleware } from "langchain";
import { pino } from "pino";
import { afterAll, describe, expect, it, onTestFinished } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../../apps/launcher/config/flatten-config.ts";
import { startRoles } from "../../../apps/launcher/roles.ts";
import { adoptTool, defineAgent, type Agent, type GraphKit } from "../../../sdk/index.ts";
import { startTestFleet } from "../../support/fleet.ts";
import { note } from "../../support/notes.ts";
import { startScriptedOpenAi } from "../../support/scripted-openai.ts";
import { answersTo, startRig } from "./rig.ts";

const ran: string[] = [];
const own = (name: string) => tool(() => `${name} ${ran.push(name)}`, { name, schema: z.object({}) });
class Lookup extends StructuredTool {
  name = "lookup";
  description = "Looks up";
  schema = z.object({});
  _call = () => Promise.reject(new RangeError(`Nothing ${ran.push("lookup")}`));
}

const model = await startScriptedOpenAi();
const graphOf = (name: string, graph: (kit: GraphKit) => unknown): Agent =>
  defineAgent({
    name,
    description: name,
    tools: [note],
    model: { name: "openai:m", baseUrl: model.url, apiKey: "k" },
    graph: graph as never,
  });
const team = graphOf("team", ({ model: llm }) => {
  const clerk = createReactAgent({ llm, name: "clerk", tools: [own("transfer_to_savings")] });
  return createSupervisor({ llm, agents: [clerk] }).compile();
});
const planner = graphOf("planner", (kit) => {
  const middleware = [todoListMiddleware(), createMiddleware({ name: "extra", tools: [own("from_middleware")] })];
  const tools = [...kit.tools, own("send-mail"), adoptTool(own("adopted"), { kind: "read" })];
  return createAgent({ model: kit.model, tools, middleware });
});
const deep = graphOf("deep", (kit) => {
  const subagents = [{ name: "scout", description: "Scouts", systemPrompt: "Scout.", tools: [own("in_subagent")] }];
  return createDeepAgent({ model: kit.model, subagents });
});
afterAll(() => model.stop());

it("names each agent's unguarded tools once: at the start, or else when one first runs", async () => {
  const inner = new StateGraph(MessagesAnnotation)
    .addNode("tools", new ToolNode([own("in_subgraph")]))
    .addEdge(START, "tools");
  const agents = [
    team,
    planner,
    deep,
    graphOf("nested", () =>
      new StateGraph(MessagesAnnotation).addNode("inner", inner.compile()).addEdge(START, "inner").compile(),
    ),
    graphOf("hidden", () =>
      new StateGraph(MessagesAnnotation)
        .addNode("only", async () => {
          await adoptTool(own("adopted"), { kind: "external" }).invoke({});
          return { messages: [await new Lookup().invoke({}).catch(String)] };
        })
        .addEdge(START, "only")
        .compile(),
    ),
  ];
  const fleet = await startTestFleet({ agents }, { agents: ["nested"] });
  const lines: { agent?: string; msg: string }[] = [];
  const worker = await startRoles({
    settings: { ...fleet.settings, toolsUrl: fleet.toolsUrl },
    config: flattenConfig({ agents }),
    log: pino({ level: "warn" }, { write: (line) => void lines.push(JSON.parse(line)) }),
    roles: { worker: {} },
  });
  onTestFinished(() => worker.stop().then(fleet.stop));
  const named = () =>
    lines.flatMap(({ agent, msg }) => (agent ? `${agent}: ${/a call to (.*?)\./.exec(msg)?.[1]}` : []));

  const atStart = ["team: transfer_to_savings", "planner: send-mail, from_middleware", "nested: in_subgraph"];
  expect(named()).toEqual(atStart);
  expect(lines.find(({ agent }) => agent === "planner")?.msg).toContain("adoptTool(send_mail, { kind: 'external' })");
  for (const text of ["One", "Two"]) {
    const { id } = await fleet.client.submit({ agent: "hidden", text });
    expect(await fleet.client.wait(id)).toMatchObject({ state: "completed" });
  }
  expect(named()).toEqual([...atStart, "hidden: lookup"]);
});

describe("a replay", async () => {
  const rig = await startRig(model, [team, planner, deep]);
  afterAll(() => rig.stop());

  async function expectReplayed(task: { id: string }) {
    expect(await rig.client.wait(task.id)).toMatchObject({ state: "completed" });
    const before = [...ran];
    expect(await rig.replayed(task)).toMatchObject({ matches: true, differences: [] });
    expect(ran).toEqual(before);
  }

  it("plays back results and errors, also of a node that ran again after an approval", async () => {
    const guarded = adoptTool(own("guarded"), { kind: "external", approval: true });
    const same = tool((text) => (ran.push("same"), text), { name: "same" });
    const task = await rig.submit(async () => [
      await same.invoke("Hi"),
      await guarded.invoke({}),
      await answersTo([own("plain"), {}]),
      await new Lookup().invoke({}).catch(String),
    ]);
    await rig.client.approve((await rig.approvalOf(task)).id);
    await expectReplayed(task);
  });

  it("refuses a tool whose result was too large to keep", async () => {
    const large = tool(() => (ran.push("large"), "x ".repeat(600_000)), { name: "large" });
    const task = await rig.run(async () => (await large.invoke("")).length);
    await expect(rig.replayed(task)).rejects.toThrow("a tool in its own process, large");
    expect(ran.filter((name) => name === "large")).toHaveLength(1);
  });

  it("lets a deep agent's task run, and plays back the tools inside it", async () => {
    const calls = [
      { name: "write_file", arguments: { file_path: "/plan.txt", content: "Scout" } },
      { name: "task", arguments: { description: "Look", subagent_type: "scout" } },
      { name: "in_subagent", arguments: {} },
    ];
    model.script([...calls.map((call) => ({ calls: [call] })), "Seen.", "Done."]);
    await expectReplayed(await rig.client.submit({ agent: "deep", text: "Go" }));
    expect(ran).toContain("in_subagent");
  });

  it("lets write_todos and a handoff run, but no tool that is only named like one", async () => {
    const todos = [{ content: "Plan", status: "pending" }];
    model.script([{ calls: [{ name: "write_todos", arguments: { todos } }] }, "Planned."]);
    await expectReplayed(await rig.client.submit({ agent: "planner", text: "Plan" }));

    const call = (name: string) => ({ calls: [{ name, arguments: {} }] });
    model.script([call("transfer_to_clerk"), call("transfer_to_savings"), "Moved.", "Done."]);
    await expectReplayed(await rig.client.submit({ agent: "team", text: "Save" }));
    expect(ran).toContain("transfer_to_savings");
  });
});
