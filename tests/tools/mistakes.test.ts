import { setImmediate } from "node:timers/promises";
import { afterAll, describe, expect, it } from "vitest";
import { notesOf, pendingApprovals } from "../support/notes.ts";
import { insert, startScriptedFleet, type Code } from "./scripted-tools.ts";

const { fleet, call, script, callDirectly } = await startScriptedFleet();
afterAll(() => fleet.stop());

const floats: Code = () => void Promise.reject(new Error("forgotten"));
const throwsInCallback: Code = () =>
  new Promise(() =>
    setTimeout(() => {
      throw new Error("forgotten");
    }),
  );

describe.concurrent("an error that nothing catches", () => {
  it.each<[string, Code, RegExp]>([
    ["a floating rejection", floats, /forgotten/],
    ["an exception in a callback", throwsInCallback, /forgotten/],
    ["a statement that is not awaited", (context) => void insert(context), /Await each db.query/],
    ["such a statement with a catch", (context) => void insert(context).catch(() => {}), /Await each db.query/],
  ])("rolls a write back: %s", async (_name, then, cause) => {
    const task = await call("write", async (context) => (await insert(context), then(context)));
    expect(task).toMatchObject({ text: expect.stringMatching(cause), attempts: 1 });
    expect(await notesOf(fleet, task.id)).toEqual([]);
  });

  it("fails a read, or the approval rule that left it", async () => {
    expect((await call("read", ({ db }) => void db.query("select 1"))).text).toMatch(/^tool_error.*Await each/);
    expect((await call("ruled_read", floats)).text).toMatch(/was not run: forgotten/);
  });

  it("leaves an external call done if it returned, and unknown if it did not", async () => {
    expect((await call("external", floats)).text).toMatch(/forgotten. The call took effect/);
    const { id } = await call("external", throwsInCallback);
    expect((await pendingApprovals(fleet.client, id))[0]?.summary).toMatch(/may have taken effect.*forgotten/);
  });

  it("is no fault if the tool handles it later", async () => {
    const task = await call("write", async () => {
      const early = Promise.reject(new Error("handled"));
      await setImmediate();
      return early.catch((error) => error.message);
    });
    expect(task.text).toBe("handled");
  });
});

// One call at a time, so that each gets the connection that the last one gave back.
describe("a call's database session", () => {
  const run = async (tool: string, code: Code) => {
    const { result, error } = await callDirectly(tool, script(code));
    return result?.value ?? error.message;
  };
  const STATE = `select concat_ws(' ', nullif(current_setting('app.tenant', true), ''), current_setting('search_path'),
    current_user = session_user, (select count(*) from pg_locks where locktype = 'advisory' and objid = 42),
    (select count(*) from pg_prepared_statements), (select count(*) from pg_listening_channels()),
    to_regclass('pg_temp.scratch')) as state`;
  const state: Code = async ({ db }) => (await db.query(STATE)).rows[0]?.state;
  const CLEAN = '"$user", public t 0 0 0';

  it.each(["read", "write", "external"])("keeps what a %s sets until it ends, and no longer", async (tool) => {
    const dirty: Code = async (context) => {
      const statements = ["set app.tenant = 'a'", "set search_path = nowhere", "select pg_advisory_lock(42)"];
      statements.push("prepare mine as select 1", "listen news");
      if (tool !== "read") statements.push("create temp table scratch (id int)");
      for (const text of [...statements, "set role pg_monitor"]) await context.db.query(text);
      return state(context);
    };
    expect(await run(tool, dirty)).toMatch(/^a nowhere f 1 1/);
    for (const next of ["read", "write"]) expect(await run(next, state)).toBe(CLEAN);
    await run(tool, async (context) => Promise.reject(new Error(String(await dirty(context)))));
    expect(await run("write", state)).toBe(CLEAN);
  });

  it("is clean after a function has set something", async () => {
    await fleet.query(
      "create function enter() returns text language sql as $$select set_config('app.tenant', 'a', false)$$",
    );
    await run("read", ({ db }) => db.query("select enter()").then(() => {}));
    expect(await run("read", state)).toBe(CLEAN);
  });

  it("cannot stop the ledger's own statements", async () => {
    const sabotage: Code = ({ db }) => db.query("deallocate all; set local role pg_monitor").then(() => {});
    for (const _ of [1, 2]) expect(await run("write", sabotage)).toBe("ok");
    expect(await run("write", ({ db }) => db.query("set transaction read only").then(() => {}))).toMatch(
      /changed nothing/,
    );
  });

  it.each([
    "insert into notes (text) values ('read')",
    "with added as (insert into notes (text) values ('read') returning id) table added",
    "commit; insert into notes (text) values ('read')",
    "set transaction read write; insert into notes (text) values ('read')",
  ])("does not let a read write: %s", async (text) => {
    expect(await run("read", ({ db }) => db.query(text))).toMatch(/cannot write|read-write mode/);
    expect(await fleet.query("select from notes where text = 'read'")).toEqual([]);
  });

  it("lets a read fill a cache", async () => {
    await run("read", ({ cacheDb }) => cacheDb.query("insert into notes (text) values ('cached')").then(() => {}));
    expect(await fleet.query("select from notes where text = 'cached'")).toHaveLength(1);
  });
});
