import { AIMessage } from "@langchain/core/messages";
import { interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createDeepAgent } from "deepagents";
import { createAgent, FakeToolCallingModel, humanInTheLoopMiddleware } from "langchain";
import { afterAll, beforeEach, describe, expect, it } from "vitest";
import { promptForDecision } from "../../../apps/cli/client/prompts.ts";
import { startFleet } from "../../../apps/launcher/testing.ts";
import type { Task } from "../../../sdk/client/index.ts";
import { adoptTool, defineAgent, defineTool } from "../../../sdk/index.ts";
import { createLog } from "../../../shared/log.ts";
import { readSettings } from "../../../shared/settings/index.ts";
import { replay } from "../../../workers/agent/replay/replay.ts";
import { ended, guardedNote, notesConfig, pendingApprovals } from "../../support/notes.ts";
import { startReceiver } from "../../support/receiver.ts";
import { call, calling, followRequest, startRig } from "./rig.ts";

const { model, mail, mailed, about, agentWith } = await startRig();
const receiver = await startReceiver();
const MODES = ["batched", "per_call"] as const;
const WEEK_MS = 7 * 24 * 60 * 60_000;
const hasty = defineTool({ ...guardedNote, name: "hasty_note", approval: { expiresInMs: 60_000 } });
const interruptOn = { mail: true, note: true, guarded_note: true, hasty_note: true };
const reviewing = (interruptMode: (typeof MODES)[number], on: object = interruptOn) =>
  humanInTheLoopMiddleware({ interruptMode, interruptOn: on as typeof interruptOn });

const agents = [
  ...MODES.flatMap((mode) => [
    agentWith(mode, [reviewing(mode)], { tools: [hasty] }),
    agentWith(`${mode}-strict`, [
      reviewing(mode, {
        mail: { allowedDecisions: ["approve", "reject"], description: "Mail them?" },
        note: { allowedDecisions: ["approve"] },
      }),
    ]),
    defineAgent({
      ...about(`${mode}-adopted`),
      graph: (kit) =>
        createAgent({
          model: kit.model,
          tools: [adoptTool(mail, { kind: "external", approval: true })],
          middleware: [reviewing(mode)],
        }),
    }),
    defineAgent({
      ...about(`${mode}-nested`),
      graph: (kit) =>
        new StateGraph(MessagesAnnotation)
          .addNode("inner", createAgent({ model: kit.model, tools: [mail], middleware: [reviewing(mode)] }).graph)
          .addEdge(START, "inner")
          .compile(),
    }),
  ]),
  agentWith("v1", [reviewing("batched")], { version: "v1" }),
  defineAgent({
    ...about("own-model"),
    graph: () => {
      const fake = new FakeToolCallingModel({ toolCalls: [[{ name: "mail", args: { to: "a" }, id: "1" }], []] });
      return createAgent({ model: fake, tools: [mail], middleware: [reviewing("batched")] });
    },
  }),
  defineAgent({
    ...about("deep"),
    graph: (kit) =>
      createDeepAgent({
        model: kit.model,
        tools: kit.tools,
        interruptOn: { note: true },
        subagents: [
          { name: "mailer", description: "Mails", systemPrompt: "Mail.", tools: [mail], interruptOn: { mail: true } },
        ],
      }),
  }),
  defineAgent({
    ...about("inbox"),
    graph: ({ context }) =>
      new StateGraph(MessagesAnnotation)
        .addNode("ask", async () => {
          const config = { allow_accept: true, allow_edit: true, allow_ignore: true, allow_respond: true };
          const [response] = interrupt({ action_request: { action: "guarded_note", args: { text: "a" } }, config });
          // The second call has the same arguments, and no review of its own.
          for (const key of context().text === "twice" ? ["1", "2"] : [])
            await context().call(guardedNote, { text: "a" }, { key });
          return { messages: [new AIMessage(JSON.stringify(response))] };
        })
        .addEdge(START, "ask")
        .compile(),
  }),
];
const fleet = await startFleet({ agents, include: [notesConfig] }, { env: { TASKFLEET_ALLOW_HOSTS: "127.0.0.1" } });
const { client } = fleet;
afterAll(() => (receiver.stop(), Promise.all([fleet.stop(), model.stop()])));
beforeEach(() => void mailed.splice(0));

const mailTo = (to: string) => call("mail", { to });
const pending = (task: Task) => pendingApprovals(client, task.id);
const notes = async ({ id }: Task) =>
  (await fleet.db.query<{ text: string }>("select text from notes where task_id = $1 order by text", [id])).rows.map(
    ({ text }) => text,
  );
const refusal = (message: RegExp) => ({ status: 400, message: expect.stringMatching(message) });

describe.each(MODES)("a review that is %s", (agent) => {
  it("is an approval, which no reply decides, and the call runs once it is approved", async () => {
    const hook = receiver.endpoint();
    const task = await fleet.ask(calling(mailTo("ann")), { agent, webhook: { url: hook.url } });
    expect(task).toMatchObject({
      waiting: { reason: "approval" },
      text: "Waiting for approval: Tool execution requires approval: mail",
    });
    const shown = {
      tool: "mail",
      arguments: { to: "ann" },
      allowedDecisions: ["approve", "edit", "reject", "resolve"],
    };
    expect(await pending(task)).toMatchObject([{ kind: "call", ...shown }]);
    await expect(client.answer(task.id, { text: "approve" })).rejects.toMatchObject({ code: "no_open_question" });
    expect(mailed).toEqual([]);

    expect(await fleet.approve(task)).toMatchObject({ state: "completed", text: "mailed ann" });
    expect(mailed).toEqual(["ann"]);
    expect((await fleet.events(task)).filter(({ type }) => type === "hitl_request")).toMatchObject([{ data: shown }]);
    await expect.poll(hook.types).toContain("approval.decided");
    expect(hook.posts.find(({ body }) => body.type === "approval.requested")?.body.approval).toMatchObject(shown);
  });

  it("has one approval for each call, to be decided in any order", async () => {
    const calls = [mailTo("a"), mailTo("b"), call("note", { text: "c" }), mailTo("d"), mailTo("a")];
    const task = await fleet.ask(calling(calls), { agent });
    const all = await pending(task);
    const named = (letter: string) => all.filter((each) => JSON.stringify(each.arguments).includes(`"${letter}"`));
    const [a, twin, b, c, d] = ["a", "b", "c", "d"].flatMap(named);
    await client.resolve(d!.id, "D is on leave");
    await client.approve(c!.id, { arguments: { text: "C" }, comment: "Capital" });
    await client.reject(b!.id, { comment: "Not B" });
    await client.reject(twin!.id);
    await client.approve(a!.id);
    const { text } = await ended(client, task.id);
    expect([mailed, await notes(task)]).toEqual([["a"], ["C"]]);
    for (const words of ["mailed a", "comment: Not B", "comment: Capital", "D is on leave"])
      expect(text).toContain(words);
    expect((await client.approvals({ taskId: task.id })).items).toHaveLength(5);
  });

  it.each(["", "-nested", "-adopted"])("checks an edit against the schema of the graph's own tool%s", async (where) => {
    const task = await fleet.ask(calling(mailTo("a")), { agent: agent + where });
    await expect(fleet.approve(task, { arguments: { to: 7 } })).rejects.toMatchObject(refusal(/does not fit .* to:/));
    await expect(fleet.approve(task, { arguments: { too: "b" } })).rejects.toMatchObject(refusal(/takes no "too"/));
    expect((await fleet.approve(task, { arguments: { to: "b" } })).state).toBe("completed");
    expect(mailed).toEqual(["b"]);
  });

  it("refuses a decision that it does not allow", async () => {
    const task = await fleet.ask(calling(mailTo("a")), { agent: `${agent}-strict` });
    expect(await pending(task)).toMatchObject([{ summary: "Mail them?", allowedDecisions: ["approve", "reject"] }]);
    await expect(fleet.approve(task, { arguments: { to: "b" } })).rejects.toMatchObject(refusal(/not allow "edit"/));
    await expect(fleet.resolve(task, "Done")).rejects.toMatchObject(refusal(/not allow "resolve"/));
    expect((await fleet.reject(task)).text).toContain("A person refused this call");
  });

  it("counts an expiry as a refusal, or else fails the task, whose retry asks again", async () => {
    const refusable = await fleet.ask(calling(mailTo("a")), { agent });
    const other = await fleet.ask(calling(call("note", { text: "a" })), { agent: `${agent}-strict` });
    await fleet.skip(WEEK_MS);
    expect((await ended(client, refusable.id)).text).toContain("Nobody approved this call in time");
    expect(await ended(client, other.id)).toMatchObject({ state: "failed", error: { code: "rejected" } });
    const retry = await client.retry(other.id);
    await expect.poll(() => pending(retry)).toHaveLength(1);
    expect((await fleet.approve(retry)).state).toBe("completed");
    expect([mailed, await notes(other), await notes(retry)]).toEqual([[], [], ["a"]]);
  });

  it("asks again for a call that the model repeats", async () => {
    let task = await fleet.ask(calling(mailTo("a"), mailTo("a"), mailTo("a")), { agent });
    task = await fleet.approve(await fleet.reject(task));
    expect([task.state, mailed]).toEqual(["input-required", ["a"]]);
    expect([(await fleet.reject(task)).state, mailed]).toEqual(["completed", ["a"]]);
  });

  it("makes each of two equal writes that a person approves", async () => {
    const same = call("note", { text: "a" });
    const task = await fleet.ask(calling([same, same, same]), { agent });
    const [first, ...others] = await pending(task);
    await Promise.all([client.reject(first!.id), ...others.map(({ id }) => client.approve(id))]);
    await ended(client, task.id);
    expect(await notes(task)).toEqual(["a", "a"]);
  });

  it("keeps a refusal that the model has been told of, when the task then fails and is retried", async () => {
    const task = await fleet.ask(calling(mailTo("a")), { agent });
    model.script([{ error: { status: 400 } }]);
    expect((await fleet.reject(task, { comment: "No" })).state).toBe("failed");
    model.script(followRequest);
    const { text } = await ended(client, (await client.retry(task.id)).id);
    expect([text, mailed]).toEqual([expect.stringContaining("comment: No"), []]);
  });

  it("stands for the tool's own approval too", async () => {
    const task = await fleet.ask(calling(call("guarded_note", { text: "a" })), { agent });
    expect((await fleet.approve(task, { arguments: { text: "b" } })).state).toBe("completed");
    expect(await notes(task)).toEqual(["b"]);
  });

  it("does not if it was decided later than the tool's own would have expired", async () => {
    const task = await fleet.ask(calling(call("hasty_note", { text: "a" })), { agent });
    await fleet.db.query("update taskfleet.waits set created_at = now() - interval '1 hour' where task_id = $1", [
      task.id,
    ]);
    expect((await fleet.approve(task)).text).toBe("Waiting for approval: Call hasty_note");
    await client.cancel(task.id);
  });

  it("is in the trace, which replays", async () => {
    const task = await fleet.ask(calling(mailTo("a"), call("note", { text: "b" })), { agent });
    await fleet.reject(await fleet.approve(task, { arguments: { to: "A" } }), { comment: "No" });
    const trace = await client.trace(task.id);
    expect(trace.spans.filter(({ kind }) => kind === "approval")).toMatchObject([
      { name: "mail", output: { state: "approved", arguments: { to: "A" } } },
      { name: "note", output: { state: "rejected", comment: "No" } },
    ]);
    const on = (code: typeof agents) => replay(trace, code, { settings: readSettings({}), log: createLog("silent") });
    expect(await on(agents)).toMatchObject({ differences: [], notes: [] });
    const { differences } = await on([agentWith(agent, [], { tools: [hasty] })]);
    expect(differences).toContainEqual(expect.objectContaining({ kind: "tool", change: "added" }));
  });
});

it("works where all the calls of a message share a node", async () => {
  let task = await fleet.ask(calling([call("note", { text: "a" }), call("note", { text: "b" })]), {
    agent: "v1",
  });
  await fleet.approve(task, { arguments: { text: "A" } });
  await expect.poll(() => pending(task)).toHaveLength(1);
  task = await fleet.approve(task, { arguments: { text: "B" } });
  expect([task.state, await notes(task)]).toEqual(["completed", ["A", "B"]]);
});

it("asks again after an edit that breaks a rule which JSON Schema cannot state", async () => {
  let task = await fleet.ask(calling(mailTo("a")), { agent: "per_call" });
  task = await fleet.approve(task, { arguments: { to: "everyone" } });
  expect(task.text).toContain("the last edit did not fit: edited_action.args.to: Too many");
  expect([(await fleet.approve(task, { arguments: { to: "b" } })).state, mailed]).toEqual(["completed", ["b"]]);
});

it("knows a tool's schema although the model does not tell which tools it has", async () => {
  const task = await fleet.ask("Go", { agent: "own-model" });
  await expect(fleet.approve(task, { arguments: { to: 7 } })).rejects.toMatchObject({ status: 400 });
  await client.cancel(task.id);
});

it.each([
  ["batched-strict", ["e", '{"to":"b"}', "y"], "Approve? [y]es, [n]o: ", "mailed a"],
  ["batched", ["a", "On leave"], "Approve? [y]es, [n]o, [e]dit, [a]nswer in the tool's place: ", "On leave"],
])("offers at the command's prompt what the review of %s allows", async (agent, typed, prompt, answer) => {
  const task = await fleet.ask(calling(mailTo("a")), { agent });
  const prompts: string[] = [];
  const keyboard = { read: async (shown: string) => typed[prompts.push(shown) - 1], close() {} };
  await promptForDecision(client, keyboard, (await pending(task))[0]!);
  expect([prompts[0], (await ended(client, task.id)).text]).toEqual([prompt, answer]);
});

it("is decided over A2A by a data part", async () => {
  const send = async (message: object) => {
    const params = { message: { messageId: crypto.randomUUID(), role: "ROLE_USER", ...message } };
    const response = await fetch(`${fleet.url}/a2a/batched`, {
      method: "POST",
      headers: { "content-type": "application/json", "A2A-Version": "1.0" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params }),
    });
    return JSON.parse(await response.text()).result.task;
  };
  const { id: taskId, status } = await send({ parts: [{ text: calling(mailTo("a")) }] });
  const { approvalId, allowedDecisions } = status.message.parts.at(-1).data;
  expect(allowedDecisions).toContain("edit");
  await send({ taskId, parts: [{ data: { approvalId, decision: "approve", arguments: { to: "b" } } }] });
  await ended(client, taskId);
  expect(mailed).toEqual(["b"]);
});

it("takes `interruptOn` of a deep agent, and of sub-agents that run side by side", async () => {
  const delegate = (to: string) => call("task", { subagent_type: "mailer", description: calling(mailTo(to)) });
  let task = await fleet.ask(calling(call("note", { text: "a" }), [delegate("b"), delegate("c")]), { agent: "deep" });
  task = await fleet.approve(task);
  const asked = await pending(task);
  const [b, c] = ["b", "c"].map((to) => asked.find((each) => JSON.stringify(each.arguments).includes(`"${to}"`))!.id);
  await expect(client.approve(c!, { arguments: { to: 7 } })).rejects.toMatchObject({ status: 400 });
  await client.approve(c!, { arguments: { to: "C" } });
  await expect.poll(() => mailed).toEqual(["C"]);
  await client.reject(b!, { comment: "Not B" });
  expect((await ended(client, task.id)).text).toMatch(/Not B.*mailed C/s);
  expect([mailed, await notes(task)]).toEqual([["C"], ["a"]]);
});

describe("LangGraph's HumanInterrupt", () => {
  const action = (text: string) => ({ action: "guarded_note", args: { text } });
  it.each<[object, (task: Task) => Promise<Task>]>([
    [{ type: "accept", args: action("a") }, (task) => fleet.approve(task)],
    [{ type: "edit", args: action("b") }, (task) => fleet.approve(task, { arguments: { text: "b" } })],
    [{ type: "ignore", args: null }, (task) => fleet.reject(task)],
    [
      { type: "response", args: expect.stringContaining("Shorter") },
      (task) => fleet.reject(task, { comment: "Shorter" }),
    ],
    [{ type: "response", args: "Later" }, (task) => fleet.resolve(task, "Later")],
  ])("is answered with %j", async (response, decide) => {
    const { text } = await decide(await fleet.ask("Go", { agent: "inbox" }));
    expect(JSON.parse(text!)).toEqual(response);
  });

  it("lets one call through the tool's own gate, and no second", async () => {
    const task = await fleet.approve(await fleet.ask("twice", { agent: "inbox" }));
    expect([task.text, await notes(task)]).toEqual(['Waiting for approval: Save "a"', ["a"]]);
    expect([(await fleet.approve(task)).state, await notes(task)]).toEqual(["completed", ["a", "a"]]);
  });
});

describe("a review that 0.1.0 left open as a question", () => {
  async function leftOpen(): Promise<Task> {
    const task = await fleet.ask(calling(mailTo("a")), { agent: "batched-strict" });
    const data = {
      actionRequests: [{ name: "mail", args: { to: "a" }, description: "Mail them?" }],
      reviewConfigs: [{ actionName: "mail", allowedDecisions: ["approve", "reject"] }],
    };
    await fleet.db.query(
      `update taskfleet.waits set kind = 'question', key = 'interrupt/' || split_part(key, '/', 3), request = $2, expires_at = null
       where task_id = $1`,
      [task.id, JSON.stringify({ text: JSON.stringify(data), data })],
    );
    await fleet.db.query("update taskfleet.tasks set waiting = 'question' where id = $1", [task.id]);
    return task;
  }

  it("takes the data that it was asked for", async () => {
    const task = await fleet.answer(await leftOpen(), "", { data: { decisions: [{ type: "approve" }] } });
    expect(task.text).toBe("mailed a");
  });

  it("becomes an approval after a text reply", async () => {
    const task = await fleet.answer(await leftOpen(), "approve");
    expect([task.waiting?.reason, mailed]).toEqual(["approval", []]);
    expect((await fleet.approve(task)).text).toBe("mailed a");
  });
});
