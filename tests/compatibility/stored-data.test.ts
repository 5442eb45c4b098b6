import { readdirSync, readFileSync } from "node:fs";
import { expect, it, onTestFinished } from "vitest";
import { startTestFleet } from "../support/fleet.ts";
import { ended, eventsOf, pendingApprovals } from "../support/notes.ts";
import { storedConfig } from "./stored.config.ts";

const dumps = new URL("dumps/", import.meta.url);

it.each(readdirSync(dumps))("migrates %s, and finishes its tasks without repeating a write", async (name) => {
  const dump = readFileSync(new URL(name, dumps), "utf8");
  const { client, query, stop } = await startTestFleet(storedConfig, { dump, settings: { retentionMs: Infinity } });
  onTestFinished(stop);
  const rootOf = async (contextId: string) =>
    (await client.list({ contextId })).items.find(({ parentId }) => !parentId)!;

  const finished = await rootOf("finished");
  expect(finished).toMatchObject({ state: "completed", text: "one after 1" });
  expect((await eventsOf(client, finished.id)).map(({ type }) => type)).toEqual(
    expect.arrayContaining(["tool_end", "token", "done"]),
  );
  const next = await client.submit({ agent: "graph", text: "next", contextId: "finished", wait: true });
  expect((await client.answer(next.id, { text: "two", wait: true })).text).toBe("two after 3");

  const paused = await rootOf("paused");
  expect(paused).toMatchObject({ state: "input-required", text: "Which?" });
  expect((await client.answer(paused.id, { text: "three", wait: true })).text).toBe("three after 1");

  const waiting = await rootOf("approval");
  const [approval] = await pendingApprovals(client, waiting.id);
  await client.approve(approval!.id);
  expect((await ended(client, waiting.id)).text).toBe("Saved twice");

  expect((await query("select text from notes order by text")).map(({ text }) => text)).toEqual([
    "function paused",
    "graph finished",
    "graph next",
    "graph paused",
    "instructed guarded",
    "instructed note",
  ]);
});
