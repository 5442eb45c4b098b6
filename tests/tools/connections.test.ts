import pg from "pg";
import { afterAll, describe, expect, it, onTestFinished } from "vitest";
import { ended, gate, notesOf, pendingApprovals } from "../support/notes.ts";
import { insert, startScriptedFleet, type Code } from "./scripted-tools.ts";

// Of six connections, one tool of one tenant may hold three, and the tenant four.
const SHARE = 3;
const { fleet, call, script, callDirectly } = await startScriptedFleet({ leaseMs: 1_500, toolConnections: 6 });
afterAll(() => fleet.stop());

const lockedRead: Code = ({ db }) => db.query("select from notes").then(() => {});
const selectOne: Code = ({ db }) => db.query("select 1").then(() => {});
const blocked = async () =>
  (await fleet.query("select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"))
    .length;

/** Gives the way to let go. */
async function lock(table: string) {
  const holder = new pg.Client(fleet.settings.databaseUrl);
  await holder.connect();
  await holder.query(`begin; lock table ${table}`);
  onTestFinished(() => holder.end());
  return () => holder.query("rollback");
}

describe("a statement that is given up is canceled", () => {
  const noneBlocked = () => expect.poll(blocked, { timeout: 10_000 }).toBe(0);

  it.each(["hasty_read", "hasty_write", "hasty_external"])("when %s times out", async (tool) => {
    await lock("notes");
    const replies = await Promise.all([1, 2, 3, 4].map(() => callDirectly(tool, script(lockedRead))));
    for (const { error } of replies) expect(error.message).toMatch(/did not finish/);
    await noneBlocked();
  });

  it("when it is on cacheDb, or waits in line behind the call's others", async () => {
    await lock("notes");
    const many: Code = ({ cacheDb }) => Promise.all(Array.from({ length: 9 }, () => cacheDb.query("table notes")));
    expect((await call("hasty_write", many)).text).toMatch(/^timeout/);
    await noneBlocked();
  });

  it("when it catches each cancel", async () => {
    await lock("notes");
    const stubborn =
      "do $$begin loop begin perform from notes; exception when query_canceled then end; end loop; end$$";
    expect((await call("hasty_read", ({ db }) => db.query(stubborn))).text).toMatch(/^timeout/);
    await noneBlocked();
  });

  it.each(["read", "write", "external"])("when the task of a %s is canceled", async (tool) => {
    await lock("notes");
    const task = await call(tool, lockedRead, false);
    await expect.poll(blocked).toBe(1);
    await fleet.client.cancel(task.id);
    await noneBlocked();
  });

  it("when its run loses the lease", async () => {
    await lock("notes");
    let runs = 0;
    const task = await call("write", (context) => (runs++ ? "again" : lockedRead(context)), false);
    await expect.poll(blocked).toBe(1);
    await fleet.query("update taskfleet.leases set number = 9, expires_at = now() where task_id = $1", [task.id]);
    await noneBlocked();
    expect((await ended(fleet.client, task.id)).text).toBe("again");
  });

  it("when it is a deferred trigger's, inside the commit", async () => {
    await fleet.query(`
      create table audited (id int);
      create function audit() returns trigger language plpgsql as $$begin perform from notes; return null; end$$;
      create constraint trigger audit after insert on audited initially deferred for each row execute function audit()`);
    await lock("notes");
    const task = await call("hasty_write", ({ db }) => db.query("insert into audited values (1)").then(String));
    expect(task.text).toMatch(/changed nothing.*lock timeout/);
    expect(await fleet.query("table audited")).toEqual([]);
  });
});

describe("while a tool holds its share of the connections", () => {
  /** Starts more calls than there are connections. They hold on until the test opens the gate. */
  async function crowd(tool: string, then: Code = () => {}) {
    const hold = gate();
    onTestFinished(hold.open);
    let running = 0;
    const code: Code = async (context) => {
      // A setting makes a call of any kind keep its connection.
      await context.db.query("set app.crowd = 'yes'");
      running++;
      await hold.pass();
      await then(context);
    };
    const tasks = await Promise.all(Array.from({ length: 16 }, () => call(tool, code, false)));
    await expect.poll(() => running).toBeGreaterThanOrEqual(SHARE);
    const phases = "select from taskfleet.tasks where id = any($1) and phase = 'running'";
    await expect.poll(() => fleet.query(phases, [tasks.map(({ id }) => id)])).toHaveLength(16);
    return { tasks, open: hold.open, running: () => running };
  }
  const ends = (tasks: { id: string }[]) => Promise.all(tasks.map(({ id }) => ended(fleet.client, id)));
  const firstTime = expect.objectContaining({ text: "ok", attempts: 1 });

  it("other tools run at once, and its own calls wait their turn", async () => {
    const { tasks, open, running } = await crowd("write", insert);
    for (const tool of ["read", "external", "hasty_write"]) expect(await call(tool, selectOne)).toEqual(firstTime);
    expect(running()).toBe(SHARE);
    open();
    expect(await ends(tasks)).toEqual(tasks.map(() => firstTime));
    expect(await notesOf(fleet, ...tasks.map(({ id }) => id))).toHaveLength(16);
  });

  it("its writes can each use cacheDb as well", async () => {
    const { tasks, open } = await crowd("write", ({ cacheDb }) => cacheDb.query("select 1"));
    open();
    expect(await ends(tasks)).toEqual(tasks.map(() => firstTime));
  });

  it("an external call that is canceled while it waits has not begun, so nobody is asked", async () => {
    const { tasks, open } = await crowd("external");
    const begun = (
      await fleet.query("select task_id from taskfleet.effects where outcome is null and running_until > now()")
    ).map((row) => row.task_id);
    const waiting = tasks.filter(({ id }) => !begun.includes(id));
    expect(waiting).toHaveLength(16 - SHARE);
    await Promise.all(waiting.map(({ id }) => fleet.client.cancel(id)));
    open();
    await ends(tasks);
    const ids = waiting.map(({ id }) => id);
    expect(await fleet.query("select from taskfleet.effects where task_id = any($1)", [ids])).toEqual([]);
  });
});

it("a call that waits for a connection for longer than its timeout and its lease loses nothing", async () => {
  const hold = gate();
  onTestFinished(hold.open);
  let holding = 0;
  const keep: Code = async ({ db }) => (await db.query("set app.crowd = 'yes'"), holding++, hold.pass());
  const holders: Promise<unknown>[] = [];
  for (const tool of ["write", "write", "write", "read"]) {
    holders.push(call(tool, keep));
    await expect.poll(() => holding).toBe(holders.length);
  }

  let queried = 0;
  const later: Code = async (context) => {
    await new Promise((go) => setTimeout(go, 5));
    await selectOne(context);
    queried++;
  };
  const tasks = await Promise.all(
    ["hasty_read", "hasty_write", "hasty_external"].map((tool) => call(tool, later, false)),
  );
  // A worker that heard nothing would give up after the timeout and one lease.
  const old = "select from taskfleet.tasks where id = any($1) and created_at < now() - interval '2.5 s'";
  await expect.poll(() => fleet.query(old, [tasks.map(({ id }) => id)])).toHaveLength(3);
  expect(queried).toBe(0);
  hold.open();
  for (const { id } of tasks) {
    expect(await ended(fleet.client, id)).toMatchObject({ text: "ok", attempts: 1 });
    expect(await pendingApprovals(fleet.client, id)).toEqual([]);
  }
  await Promise.all(holders);
});
