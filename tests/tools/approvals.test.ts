import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { z } from "zod";
import { defineAgent, defineTool } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, eventsOf, guardedNote, note, notesConfig, notesOf, pendingApprovals } from "../support/notes.ts";

const tools = [
  guardedNote,
  defineTool({ ...note, name: "if_long", approval: { when: ({ text }) => text.length > 3 } }),
  defineTool({ ...note, name: "fleeting", approval: { expiresInMs: 1 } }),
  defineTool({ ...note, name: "broken_rule", approval: { when: () => JSON.parse("{") } }),
  defineTool({
    ...note,
    name: "refined",
    approval: true,
    input: z.object({ text: z.string().refine((text) => text !== "bad") }),
  }),
];
const saver = defineAgent({
  name: "saver",
  description: "Calls the tool that its data names",
  tools,
  run: (ctx) =>
    ctx
      .call(
        tools.find(({ name }) => name === ctx.data)!,
        { text: ctx.text },
      )
      .then(
        () => "saved",
        (error) => `${error.code}: ${error.message}`,
      ),
});
const boss = defineAgent({
  name: "boss",
  description: "boss",
  delegates: ["saver"],
  run: async (ctx) => (await ctx.delegate("saver", ctx)).text,
});

let fleet: TestFleet;
beforeAll(async () => {
  fleet = await startTestFleet({ agents: [saver, boss], include: [notesConfig] }, { settings: { leaseMs: 2_000 } });
});
afterAll(() => fleet.stop());

async function save(tool: string, text: string, agent = "saver") {
  const task = await fleet.client.submit({ agent, text, data: tool, wait: true });
  const [approval] = await pendingApprovals(fleet.client, task.id);
  return { task, approval: approval! };
}

describe("a task's call", () => {
  it("needs a person only when the tool's test says so", async () => {
    expect((await save("if_long", "ok")).task.state).toBe("completed");
    expect((await save("if_long", "too long")).task).toMatchObject({
      state: "input-required",
      waiting: { reason: "approval" },
    });
  });

  it("has one effect when many approve at once", async () => {
    const { task, approval } = await save("guarded_note", "x");
    const decisions = await Promise.allSettled(
      [1, 2, 3, 4].map(() => fleet.client.approve(approval.id, { onBehalfOf: "night shift" })),
    );
    expect(decisions.filter(({ status }) => status === "fulfilled")).toHaveLength(1);
    const events = await eventsOf(fleet.client, task.id);
    expect(events.map(({ type }) => type).filter((type) => /tool|hitl/.test(type))).toEqual([
      "tool_start",
      "hitl_request",
      "tool_end",
    ]);
    expect(await notesOf(fleet, task.id)).toEqual(["x"]);
    expect(await fleet.client.approval(approval.id)).toMatchObject({
      state: "approved",
      decidedBy: expect.any(String),
      onBehalfOf: "night shift",
    });
  });

  it("is not approved by a text reply", async () => {
    const { task } = await save("guarded_note", "x");
    await expect(fleet.client.answer(task.id, "approved")).rejects.toMatchObject({ status: 409 });
    expect((await fleet.client.get(task.id)).state).toBe("input-required");
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("counts as rejected once it has expired", async () => {
    const { task } = await save("fleeting", "x");
    expect((await ended(fleet.client, task.id)).text).toMatch(/^rejected: Nobody approved/);
    expect((await fleet.client.approvals({ taskId: task.id })).items).toMatchObject([{ state: "expired" }]);
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("has its edited arguments checked, by the gateway and again by the tool's own schema", async () => {
    const { task, approval } = await save("refined", "good");
    await expect(fleet.client.approve(approval.id, { arguments: { text: 1 } })).rejects.toMatchObject({ status: 400 });
    await fleet.client.approve(approval.id, { arguments: { text: "bad" } });
    expect((await ended(fleet.client, task.id)).text).toMatch(/^invalid_arguments/);
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("cannot be edited to have a field that its schema lacks", async () => {
    const { approval } = await save("guarded_note", "x");
    await expect(fleet.client.approve(approval.id, { arguments: { text: "y", txet: "z" } })).rejects.toMatchObject({
      status: 400,
      message: expect.stringContaining('takes no "txet"'),
    });
  });

  it("does not run when its approval rule throws", async () => {
    const { task } = await save("broken_rule", "x");
    expect(task.text).toMatch(/approval rule of broken_rule failed/);
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("shows on the root when a child makes it, and ends with the root", async () => {
    const { task, approval } = await save("guarded_note", "x", "boss");
    expect(task).toMatchObject({ state: "input-required", text: 'Waiting for approval: Save "x"' });
    await fleet.client.cancel(task.id);
    await expect(fleet.client.approve(approval.id)).rejects.toMatchObject({ status: 409 });
  });
});

describe("a direct call", () => {
  const count = async (text: string) => (await fleet.query("select from notes where text = $1", [text])).length;
  async function connect() {
    const client = new Client({ name: "test", version: "1" });
    await client.connect(new StreamableHTTPClientTransport(new URL(fleet.toolsUrl)));
    onTestFinished(() => client.close());
    return client;
  }

  it("waits for a person, gets its result when repeated, and uses the approval up", async () => {
    const client = await connect();
    const call = () => client.callTool({ name: "guarded_note", arguments: { text: "direct" } });
    const idOf = (result: Awaited<ReturnType<typeof call>>) =>
      /approval ([\w-]+)/.exec(JSON.stringify(result.content))?.[1];
    const id = idOf(await call())!;
    expect(idOf(await call())).toBe(id);
    expect(await count("direct")).toBe(0);

    await fleet.client.approve(id);
    const results = await Promise.all([call(), call(), call()]);
    expect(results).toContainEqual(expect.objectContaining({ structuredContent: { id: expect.any(Number) } }));
    expect(await count("direct")).toBe(1);
    expect(idOf(await call())).toSatisfy((next) => next !== undefined && next !== id);
  });

  it("passes the same gate through /tools/call", async () => {
    const call = async () => {
      const body = JSON.stringify({ name: "guarded_note", arguments: { text: "curl" } });
      return (await fetch(new URL("/tools/call", fleet.toolsUrl), { method: "POST", body })).json();
    };
    const pending = await call();
    expect(pending).toMatchObject({ success: false, error: { code: "approval_pending" } });
    await fleet.client.reject(pending.approvalId, { comment: "no" });
    expect(await call()).toMatchObject({
      success: false,
      error: { code: "rejected", message: expect.stringContaining("Comment: no") },
    });
    expect(await count("curl")).toBe(0);
  });

  it("cannot speak for a task without the workers' token", async () => {
    const { task } = await save("guarded_note", "x");
    const _meta = { "taskfleet/call": { taskId: task.id, lease: 1, key: "k" } };
    await expect((await connect()).callTool({ name: "if_long", arguments: { text: "x" }, _meta })).rejects.toThrow(
      /TASKFLEET_TOOLS_TOKEN/,
    );
  });
});
