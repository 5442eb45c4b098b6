import { createSupervisor } from "@langchain/langgraph-supervisor";
import { createDeepAgent, createFilesystemMiddleware, createSummarizationMiddleware, StateBackend } from "deepagents";
import { createAgent } from "langchain";
import { describe, expect, it } from "vitest";
import { guardedNote, notesOf, pendingApprovals } from "../../support/notes.ts";
import { serveGraphs } from "../serve-graphs.ts";

const rig = serveGraphs({
  deep: {
    tools: [guardedNote],
    graph: ({ model, tools }) =>
      createDeepAgent({
        model,
        subagents: [{ name: "clerk", description: "Keeps notes", systemPrompt: "You are the clerk", tools }],
      }),
  },
  summarizing: ({ model }) => {
    const [trigger, keep] = [{ type: "messages", value: 2 } as const, { type: "messages", value: 1 } as const];
    const middleware = [createSummarizationMiddleware({ model, backend: new StateBackend(), trigger, keep })];
    return createAgent({ model, middleware: [createFilesystemMiddleware(), ...middleware] });
  },
  supervised: {
    tools: [guardedNote],
    graph: ({ model, tools }) => {
      const clerk = createAgent({ name: "clerk", model, tools, systemPrompt: "You are the clerk" });
      return createSupervisor({ llm: model, agents: [clerk.graph] }).compile();
    },
  },
});

const SAVE = { calls: [{ name: "guarded_note", arguments: { text: "milk" } }] };

describe.each([
  ["deep", { name: "task", arguments: { subagent_type: "clerk", description: "Note milk" } }],
  ["supervised", { name: "transfer_to_clerk" }],
])("the sub-agent of %s", (agent, delegation) => {
  it("waits for an approval, writes once, and speaks in thoughts", async () => {
    rig.model.script([{ calls: [delegation] }, SAVE, "The clerk has noted it", "Milk is on the list"]);
    const { client } = rig.fleet;
    const { id } = await client.wait((await client.submit({ agent, text: "Note milk" })).id);
    const [approval] = await pendingApprovals(client, id);
    await client.approve(approval!.id);

    const { text, tokens, thoughts, usage } = await rig.outcome(id);
    expect({ text, tokens, thoughts }).toEqual({
      text: "Milk is on the list",
      tokens: "Milk is on the list",
      thoughts: ["The clerk has noted it"],
    });
    expect(rig.model.requests.map(({ system }) => system.includes("You are the clerk"))).toEqual([
      false,
      true,
      true,
      false,
    ]);
    expect(usage.modelCalls).toBe(4);
    expect(await notesOf(rig.fleet, id)).toEqual(["milk"]);
  });
});

it("keeps a deep agent's files from one task of a context to the next", async () => {
  rig.model.script([
    { calls: [{ name: "write_file", arguments: { file_path: "/plan.md", content: "Buy milk" } }] },
    "Saved",
    { calls: [{ name: "read_file", arguments: { file_path: "/plan.md" } }] },
    "Read",
  ]);
  const { contextId } = await rig.run("deep");
  expect((await rig.run("deep", { contextId })).text).toBe("Read");
  expect(rig.model.requests.at(-1)!.results.join()).toContain("Buy milk");
});

it("does not stream the summary that deepagents asks for", async () => {
  rig.model.script(({ user }) => (user === "Hello" ? "Hi" : "A SUMMARY"));
  const { contextId } = await rig.run("summarizing");
  const { tokens } = await rig.run("summarizing", { contextId });
  expect(JSON.stringify(rig.model.requests.at(-1)!.body)).toContain("A SUMMARY");
  expect(tokens).toBe("Hi");
});
