import { once } from "node:events";
import { afterAll, describe, expect, it, vi } from "vitest";
import { ToolError } from "../../sdk/index.ts";
import { createPool } from "../../shared/db/index.ts";
import { createLog } from "../../shared/log.ts";
import { deleteExpired } from "../../shared/tasks/index.ts";
import { createToolClient } from "../../workers/agent/tools/tool-client.ts";
import { ended, eventsOf, gate, notesOf, pendingApprovals } from "../support/notes.ts";
import { insert, startScriptedFleet, type Code } from "./scripted-tools.ts";

const { fleet, call, script, callDirectly } = await startScriptedFleet({ leaseMs: 3_000, toolsToken: "worker" });
const { client } = fleet;
afterAll(() => fleet.stop());

/** Code that does each of `steps` in turn, and then the last one again. It notes the key of each run. */
function inTurn(...steps: Code[]) {
  const keys: string[] = [];
  const code: Code = (context) => steps[Math.min(keys.push(context.idempotencyKey), steps.length) - 1]!(context);
  return Object.assign(code, { keys });
}
const throws = (error: unknown) => () => Promise.reject(error);
const dropped = throws(new TypeError("fetch failed", { cause: new Error("other side closed") }));
const sent = () => "sent";
const hangs = () => new Promise(() => {});
const until = <Value>(check: () => Value | Promise<Value>) => vi.waitUntil(check, { timeout: 30_000 });
const outcomeRequest = (taskId: string) => until(async () => (await pendingApprovals(client, taskId))[0]);
const outcomeOf = async (taskId: string) =>
  (await fleet.query("select outcome from taskfleet.effects where task_id = $1", [taskId]))[0]?.outcome;
const passDeadline = (taskId: string) =>
  fleet.query("update taskfleet.leases set deadline_at = now() where task_id = $1", [taskId]);

describe.concurrent("a call that returned", () => {
  it.each<[string, Code]>([
    ["breaks its schema", () => 5],
    ["is too large", () => "x".repeat(2 ** 20)],
    ["is not JSON", () => 5n],
  ])("is not made again by an attempt, though it is idempotent and its result %s", async (_name, returns) => {
    const code = inTurn(returns);
    const task = await call("idempotent", code, true, "careless");
    expect(task.error).toMatchObject({ code: "invalid_output", message: expect.stringContaining("took effect") });
    expect(await outcomeOf(task.id)).toMatchObject({ recorded: true, done: true });
    expect(code.keys).toHaveLength(1);
  });

  it("after its timeout answers its own question, and the task goes on", async () => {
    const hold = gate();
    const task = await call("hasty_external", async () => (await hold.pass(), "late"));
    const question = await outcomeRequest(task.id);
    hold.open();
    expect((await ended(client, task.id)).text).toBe("late");
    expect(await client.approval(question.id)).toMatchObject({ state: "resolved", decidedBy: "taskfleet" });
  });
});

describe.concurrent("a call that threw a ToolError", () => {
  const declined = throws(new ToolError("Declined", { code: "declined" }));

  it("is not made again unless it is idempotent", async () => {
    const code = inTurn(declined, sent);
    const task = await call("external", code, true, "careless");
    expect(task.error?.code).toBe("declined");
    expect(await outcomeOf(task.id)).toEqual({
      status: "error",
      code: "declined",
      message: "Declined",
      recorded: true,
    });
    expect(code.keys).toHaveLength(1);
  });

  it("is made again under its key by each later attempt and by a retry, if it is idempotent", async () => {
    const code = inTurn(declined, declined, sent);
    const task = await call("idempotent", code, true, "careless");
    expect([task.error?.code, code.keys.length]).toEqual(["declined", 2]);
    expect((await ended(client, (await client.retry(task.id)).id)).text).toBe("sent");
    expect(new Set(code.keys).size).toBe(1);
  });

  it("is not made again for a run that has only lost the reply", async () => {
    const tools = createToolClient(fleet.toolsUrl, "worker");
    const [hold, code] = [gate(), inTurn(declined, sent)];
    const { id: taskId } = await call("read", hold.pass, false);
    await hold.reached;
    const request = { name: "idempotent", arguments: { script: script(code) }, meta: { taskId, lease: 1, key: "k" } };
    const send = () => tools.call({ ...request, timeoutMs: 30_000, signal: new AbortController().signal });
    expect([await send(), await send()]).toMatchObject([{ code: "declined" }, { code: "declined" }]);
    hold.open();
    await tools.close();
  });

  it.each(["read", "write", "external"])("with retry makes a task wait and call the %s again", async (tool) => {
    const times: number[] = [];
    const busy = throws(new ToolError("The bank is busy", { code: "busy", retry: { afterMs: 900 } }));
    const code = inTurn(busy, sent);
    const task = await call(tool, async (context) => {
      times.push(Date.now());
      if (tool === "write") await insert(context);
      return code(context);
    });
    expect(task).toMatchObject({ text: "sent", attempts: 1 });
    expect(times[1]! - times[0]!).toBeGreaterThanOrEqual(900);
    expect((await eventsOf(client, task.id)).map(({ data }) => data.error)).toContainEqual({
      code: "busy",
      message: "The bank is busy",
    });
    expect(await notesOf(fleet, task.id)).toEqual(tool === "write" ? ["x"] : []);
  });

  it("with retry leaves no trace in the ledger, and fails at once if its time is past the deadline", async () => {
    const task = await call("external", throws(new ToolError("Next year", { retry: { afterMs: 3e10 } })));
    expect(task.error).toMatchObject({ code: "deadline_exceeded", message: expect.stringContaining("Next year") });
    expect(await fleet.query("select from taskfleet.effects where task_id = $1", [task.id])).toEqual([]);
  });
});

describe.concurrent("a call that threw anything else", () => {
  it("is put to a person with its cause, and the agent is not told that it failed", async () => {
    const code = inTurn(dropped, sent);
    const task = await call("external", code);
    expect(task.state).toBe("input-required");
    const question = await outcomeRequest(task.id);
    expect(question.summary).toBe("external may have taken effect: fetch failed (other side closed)");
    await client.reject(question.id);
    expect((await ended(client, task.id)).text).toMatch(/^rejected/);
    expect(await outcomeOf(task.id)).toMatchObject({ recorded: true, done: true });
    expect(code.keys).toHaveLength(1);
  });

  it("needs one approval to run again, however often the tool then puts it off", async () => {
    const task = await call("external", inTurn(dropped, throws(new ToolError("Busy", { retry: true })), sent));
    await client.approve((await outcomeRequest(task.id)).id);
    expect((await ended(client, task.id)).text).toBe("sent");
  });

  it("is repeated under its key if it is idempotent", async () => {
    const code = inTurn(throws(new Error("HTTP 503")), sent);
    expect(await call("idempotent", code)).toMatchObject({ text: "sent", attempts: 1 });
    expect(code.keys).toEqual([code.keys[0], code.keys[0]]);
  });

  it("ends with its cause if it is idempotent and always throws", async () => {
    const task = await call("idempotent", async ({ taskId }) => {
      // Spares the test the longer backoffs.
      await fleet.query("update taskfleet.tasks set outages = 0 where id = $1", [taskId]);
      throw new Error("HTTP 503");
    });
    expect(task.text).toBe("tool_error: HTTP 503. The call may have taken effect");
    expect(await outcomeOf(task.id)).toMatchObject({ done: true });
  });
});

describe.concurrent("a task that ends", () => {
  async function started(tool: string, ...steps: Code[]) {
    const code = inTurn(...steps);
    const { id } = await call(tool, code, false);
    await until(() => code.keys.length > 0);
    return { id, keys: code.keys };
  }

  it.each(["external", "idempotent"])("during an %s call leaves a question, and runs nothing again", async (tool) => {
    const givesUp: Code = ({ signal }) => once(signal, "abort").then(throws(new ToolError("Aborted")));
    const { id, keys } = await started(tool, givesUp);
    await client.cancel(id);
    const question = await outcomeRequest(id);
    expect(question).toMatchObject({ kind: "outcome", taskId: id, arguments: { script: expect.any(String) } });
    expect(question.summary).toContain("Its task ended");
    expect(await client.approve(question.id)).toMatchObject({ state: "approved" });
    await expect(client.reject(question.id)).rejects.toThrow(/already approved/);
    expect([(await client.get(id)).state, keys.length]).toEqual(["canceled", 1]);
  });

  it("during a call that then returns has the result stored", async () => {
    const hold = gate();
    const { id } = await started("external", async () => (await hold.pass(), "paid"));
    await client.cancel(id);
    const question = await outcomeRequest(id);
    hold.open();
    await until(async () => (await client.approval(question.id)).state === "resolved");
    expect(await outcomeOf(id)).toMatchObject({ output: { value: "paid" } });
  });

  it("hands its open question to its retry, which waits for the decision", async () => {
    const { id, keys } = await started("external", hangs, sent);
    await passDeadline(id);
    const question = await outcomeRequest(id);
    const retry = await client.wait((await client.retry(id)).id);
    expect(retry.state).toBe("input-required");
    expect(await pendingApprovals(client, retry.id)).toMatchObject([{ id: question.id }]);
    await client.resolve(question.id, { value: "found" });
    expect((await ended(client, retry.id)).text).toBe("found");
    expect((await eventsOf(client, retry.id)).filter(({ type }) => type === "hitl_request")).toHaveLength(1);
    expect(keys).toHaveLength(1);
  });

  it.each(["external", "idempotent"])("hands the decision about its %s call to its retry", async (tool) => {
    const { id, keys } = await started(tool, hangs, sent);
    await passDeadline(id);
    await client.resolve((await outcomeRequest(id)).id, { value: "found" });
    expect((await ended(client, (await client.retry(id)).id)).text).toBe("found");
    expect(keys).toHaveLength(1);
  });

  it("has its idempotent call repeated by a retry, which closes the question", async () => {
    const { id } = await started("idempotent", hangs, sent);
    await passDeadline(id);
    await outcomeRequest(id);
    expect((await ended(client, (await client.retry(id)).id)).text).toBe("sent");
    await until(async () => (await pendingApprovals(client, id)).length === 0);
  });
});

describe.concurrent("a direct call", () => {
  const withKey = () => ({ "Idempotency-Key": crypto.randomUUID() });

  it.each(["write", "external"])("of a %s has one effect under one key, and refuses other arguments", async (tool) => {
    const [code, key] = [inTurn(sent), withKey()];
    const name = script(code);
    await Promise.all([callDirectly(tool, name, key), callDirectly(tool, name, key)]);
    expect(await callDirectly(tool, name, key)).toMatchObject({ result: { value: "sent" } });
    expect(await callDirectly(tool, script(code), key)).toMatchObject({
      status: 409,
      error: { code: "idempotency_conflict" },
    });
    expect(code.keys).toHaveLength(1);
    await callDirectly(tool, name, withKey());
    expect(code.keys).toHaveLength(2);
  });

  it("over MCP honours the key too", async () => {
    const code = inTurn(sent);
    const params = { name: "write", arguments: { script: script(code) } };
    const headers = { ...withKey(), "content-type": "application/json", accept: "application/json, text/event-stream" };
    for (const id of [1, 2]) {
      const body = JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params });
      const { result } = await (await fetch(fleet.toolsUrl, { method: "POST", headers, body })).json();
      expect(result.structuredContent).toEqual({ value: "sent" });
    }
    expect(code.keys).toHaveLength(1);
  });

  it("needs one approval under one key, and keeps its result", async () => {
    const [code, key] = [inTurn(sent), withKey()];
    const name = script(code);
    const { approvalId } = await callDirectly("guarded_write", name, key);
    expect(await callDirectly("guarded_write", script(code), key)).toMatchObject({ status: 409 });
    await client.approve(approvalId);
    for (const _ of [1, 2]) expect(await callDirectly("guarded_write", name, key)).toMatchObject({ success: true });
    expect(code.keys).toHaveLength(1);
  });

  it("is told when to come back", async () => {
    const name = script(throws(new ToolError("Busy", { code: "busy", retry: { afterMs: 2_500 } })));
    expect(await callDirectly("external", name)).toMatchObject({
      status: 503,
      retryAfter: "3",
      error: { code: "busy" },
    });
  });

  it("is repeated in place under its key if it is idempotent", async () => {
    const code = inTurn(dropped, sent);
    expect(await callDirectly("idempotent", script(code))).toMatchObject({ success: true });
    expect(code.keys).toEqual([code.keys[0], code.keys[0]]);
    expect((await callDirectly("idempotent", script(dropped))).error.message).toMatch(/side closed.*may have taken/);
  });

  it("with an unknown outcome is put to a person, whose decision a repeat gets", async () => {
    const [code, key] = [inTurn(dropped, sent), withKey()];
    const name = script(code);
    const { error } = await callDirectly("external", name, key);
    expect(error.code).toBe("outcome_unknown");
    expect((await callDirectly("external", name, key)).error).toEqual(error);
    await client.resolve(error.message.split(" ").at(-1), { value: "found" });
    expect(await callDirectly("external", name, key)).toMatchObject({ result: { value: "found" } });
    expect(code.keys).toHaveLength(1);
  });

  it("refuses a number that would be rounded", async () => {
    const call19 = '{"name": "read", "arguments": {"id": 1234567890123456789}}';
    const post = async (path: string, body: string) =>
      (await fetch(new URL(path, fleet.toolsUrl), { method: "POST", body })).json();
    const error = { message: expect.stringMatching(/arguments\.id .*send it as a string/) };
    expect(await post("/tools/call", call19)).toMatchObject({ error });
    expect(
      await post("/mcp", `{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": ${call19}}`),
    ).toMatchObject({ id: 7, error });
  });
});

// Last and alone, because it deletes every task that has ended.
it("keeps a question through a cancel and through retention, until it is decided", async () => {
  const task = await call("external", dropped);
  const question = await outcomeRequest(task.id);
  await client.cancel(task.id);
  const key = { "Idempotency-Key": "kept" };
  const code = inTurn(dropped);
  const name = script(code);
  await callDirectly("external", name, key);

  const db = createPool(fleet.settings.databaseUrl, createLog("silent"), 1);
  await deleteExpired(db, 0);
  expect(await pendingApprovals(client, task.id)).toMatchObject([{ id: question.id }]);
  await callDirectly("external", name, key);
  expect(code.keys).toHaveLength(1);

  await client.resolve(question.id, { value: "arrived" });
  await deleteExpired(db, 0).finally(() => db.end());
  await expect(client.get(task.id)).rejects.toMatchObject({ status: 404 });
});
