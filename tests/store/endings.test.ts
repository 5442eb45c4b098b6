import { afterAll, beforeAll, expect, it } from "vitest";
import { cancelTask } from "../../shared/tasks/index.ts";
import { claim, openDatabase, submit, waitingFor, write, type TestDatabase } from "./stores.ts";

let database: TestDatabase;
beforeAll(async () => void (database = await openDatabase()));
afterAll(() => database.close());

it("gives a canceled child an error, so that its parent does not take it for done", async () => {
  const store = database.openStore();
  const root = await submit(store);
  await write(store, (await claim(store, root))!, waitingFor("child"));
  const [{ id }] = await database.rows("select id from taskfleet.tasks where parent_id = $1", [root.id]);
  await cancelTask(store, { ...root, id });
  expect(await database.rows("select error from taskfleet.tasks where id = $1", [id])).toMatchObject([
    { error: { code: "canceled" } },
  ]);
});

it("cancels an ended task's approvals, but leaves open the question whether a call took effect", async () => {
  const store = database.openStore();
  const root = await submit(store);
  const pause = waitingFor("approval", "approval");
  Object.assign(pause.added[1]!.request, { kind: "outcome" });
  await write(store, (await claim(store, root))!, pause);
  await cancelTask(store, root);
  expect(await database.rows("select state from taskfleet.waits where root_id = $1 order by id", [root.id])).toEqual([
    { state: "canceled" },
    { state: "pending" },
  ]);
  expect(await store.change(root, (tree) => tree.waitsOf(tree.root))).toEqual([]);
});
