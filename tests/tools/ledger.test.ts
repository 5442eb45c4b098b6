import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, describe, expect, it } from "vitest";
import { ended, gate, notesOf, pendingApprovals } from "../support/notes.ts";
import { insert, startScriptedFleet, type Code } from "./scripted-tools.ts";

const LEASE_MS = 1_500;

const { fleet, call } = await startScriptedFleet({ leaseMs: LEASE_MS });
afterAll(() => fleet.stop());

/** What the reaper does to a frozen worker: its lease gives way to one that has expired. */
const takeLease = (taskId: string) =>
  fleet.query("update taskfleet.leases set number = number + 100, expires_at = now() where task_id = $1", [taskId]);

describe.concurrent("a write", () => {
  it("can use Kysely, whose transactions nest in the ledger's", async () => {
    const task = await call("write", async ({ db, taskId }) => {
      const sql = db.kysely<{ notes: { task_id: string | null; text: string } }>();
      await sql.insertInto("notes").values({ task_id: taskId, text: "kept" }).execute();
      const undone = sql.transaction().execute(async (inner) => {
        await inner.insertInto("notes").values({ task_id: taskId, text: "undone" }).execute();
        throw new Error("undo");
      });
      await undone.catch(() => {});
    });
    expect(await notesOf(fleet, task.id)).toEqual(["kept"]);
  });

  it.each<[string, Code, RegExp]>([
    ["throws", () => Promise.reject(new Error("no stock")), /^tool_error: no stock/],
    ["breaks its output schema", () => 5, /^invalid_output/],
    ["returns too much", () => "x".repeat(2 ** 20), /^invalid_output/],
    ["swallows a failed statement", ({ db }) => db.query("select 1/0").then(String, () => "fine"), /changed nothing/],
    ["commits", ({ db }) => db.query("commit").then(String), /may not end the transaction/],
    [
      "rolls back and goes on",
      (context) => Promise.all([context.db.query("rollback"), insert(context)]),
      /may not end the transaction/,
    ],
    ["rolls back", ({ db }) => db.query("rollback").then(String), /may not end the transaction/],
  ])("changes nothing if it %s", async (_name, then, expected) => {
    const task = await call("write", async (context) => (await insert(context), then(context)));
    expect(task.text).toMatch(expected);
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("changes nothing after its timeout, even if it goes on", async () => {
    let late: Promise<unknown> | undefined;
    const task = await call("hasty_write", async (context) => {
      await insert(context);
      await (late = once(context.signal, "abort").then(() => sleep(0).then(() => insert(context))));
    });
    expect(task.text).toMatch(/^timeout/);
    await expect(late).rejects.toThrow(/has ended|terminated|closed/);
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("runs once though it lasts several leases, and holds up no other lease", async () => {
    let runs = 0;
    const slow: Code = async (context) => (runs++, await insert(context), await sleep(2.5 * LEASE_MS));
    const tasks = await Promise.all([call("write", slow), call("external", slow)]);
    expect(tasks).toMatchObject([
      { text: "ok", attempts: 1 },
      { text: "ok", attempts: 1 },
    ]);
    expect(runs).toBe(2);
  });

  it("cannot commit once its lease has been taken", async () => {
    const hold = gate();
    let runs = 0;
    const task = await call(
      "write",
      async (context) => (await insert(context, `run ${++runs}`), runs > 1 ? undefined : hold.pass()),
      false,
    );
    await hold.reached;
    await takeLease(task.id);
    hold.open();
    expect((await ended(fleet.client, task.id)).state).toBe("completed");
    expect(await notesOf(fleet, task.id)).toEqual(["run 2"]);
  });

  it("is aborted and rolled back by a cancel", async () => {
    const running = gate();
    const aborted = gate();
    const task = await call(
      "write",
      async (context) => (
        await insert(context),
        void running.pass(),
        await once(context.signal, "abort"),
        void aborted.pass()
      ),
      false,
    );
    await running.reached;
    await fleet.client.cancel(task.id);
    await aborted.reached;
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("is made again under its key when its connection breaks, and the agent never knows", async () => {
    let runs = 0;
    const task = await call("write", async (context) => {
      await insert(context);
      if (++runs === 1) await context.db.query("select pg_terminate_backend(pg_backend_pid())").catch(() => {});
    });
    expect(task.text).toBe("ok");
    expect(await notesOf(fleet, task.id)).toEqual(["x"]);
  });
});

describe.concurrent("a read", () => {
  it("cannot leave a transaction open", async () => {
    expect((await call("read", ({ db }) => db.query("begin"))).text).toMatch(/Only a tool of kind "write"/);
  });
});

describe.concurrent("an external call", () => {
  it("outlives its worker's lease, and the next run gets its outcome", async () => {
    const hold = gate();
    let runs = 0;
    const task = await call("external", async () => (runs++, await hold.pass(), "sent"), false);
    await hold.reached;
    await takeLease(task.id);
    await expect.poll(async () => (await fleet.client.get(task.id)).attempts).toBe(2);
    hold.open();
    expect((await ended(fleet.client, task.id)).text).toBe("sent");
    expect(runs).toBe(1);
  });

  async function cutOff(tool: string) {
    const keys: string[] = [];
    const task = await call(tool, ({ idempotencyKey }) =>
      keys.push(idempotencyKey) === 1 ? new Promise(() => {}) : "again",
    );
    const [approval] = await pendingApprovals(fleet.client, task.id);
    return { task, keys, approval: approval! };
  }

  it("is repeated under the same key, with nobody asked, if it is idempotent", async () => {
    const { task, keys } = await cutOff("hasty_idempotent");
    expect(task.text).toBe("again");
    expect(keys).toEqual([keys[0], keys[0]]);
  });

  it.each([
    ["run again", (id: string) => fleet.client.approve(id), /^again$/, 2],
    ["given its result", (id: string) => fleet.client.resolve(id, { value: "found" }), /^found$/, 1],
    ["given up", (id: string) => fleet.client.reject(id), /^rejected/, 1],
  ])("with an unknown outcome can be %s by a person", async (_name, decide, expected, calls) => {
    const { task, keys, approval } = await cutOff("hasty_external");
    expect(approval).toMatchObject({ kind: "outcome", expiresAt: null });
    expect(keys).toHaveLength(1);
    await decide(approval.id);
    expect((await ended(fleet.client, task.id)).text).toMatch(expected);
    expect(keys).toHaveLength(calls);
  });
});
