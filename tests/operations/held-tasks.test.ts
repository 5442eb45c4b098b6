import { randomUUID } from "node:crypto";
import { expect, it, onTestFinished, vi } from "vitest";
import { announceWorker, retireWorker } from "../../shared/agents/index.ts";
import { heldTaskOfferer } from "../../workers/maintenance/offer-held-tasks.ts";
import { openDatabase } from "../store/stores.ts";

it("reads the held tasks at a worker's start and during a deploy, and otherwise seldom", async () => {
  const database = await openDatabase();
  onTestFinished(() => database.close());
  const { db } = database;
  const worker = (agent: string, build: string) => ({
    id: randomUUID(),
    code: [{ agent, version: "1", build }],
    concurrency: 1,
    running: 0,
  });
  const [own, unrelated, older] = [worker("a", "new"), worker("b", "old"), worker("a", "old")];
  for (const live of [own, unrelated]) await announceWorker(db, live, 600_000);
  const pass = heldTaskOfferer({ db, store: database.openStore() }, own.code);
  const statements = vi.spyOn(db, "query");
  async function readsIn(passes: number): Promise<number> {
    statements.mockClear();
    for (let done = 0; done < passes; done++) await pass();
    return statements.mock.calls.filter(([statement]) => JSON.stringify(statement).includes("misfits")).length;
  }

  expect([await readsIn(1), await readsIn(30)]).toEqual([1, 0]);
  await announceWorker(db, older, 600_000);
  expect(await readsIn(5)).toBe(5);
  await retireWorker(db, older.id);
  expect([await readsIn(30), await readsIn(60)]).toEqual([1, 1]);
});
