import { readdirSync, readFileSync } from "node:fs";
import { beforeAll, describe, expect, it } from "vitest";
import { createClient, type Client } from "../../sdk/client/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, eventsOf, pendingApprovals } from "../support/notes.ts";
import { repeatedRequest, sendRepeatedMessage, STORED_KEY, storedConfig } from "./stored.config.ts";

const dumps = new URL("dumps/", import.meta.url);

describe.each(readdirSync(dumps))("%s, once migrated", (name) => {
  const dump = readFileSync(new URL(name, dumps), "utf8");
  let fleet: TestFleet;
  let client: Client;
  beforeAll(async () => {
    fleet = await startTestFleet(storedConfig, { dump, settings: { retentionMs: Infinity, auth: "keys" } });
    client = createClient({ url: fleet.url, apiKey: STORED_KEY });
    return () => fleet.stop();
  });
  const rootOf = async (contextId: string) =>
    (await client.list({ contextId })).items.findLast(({ parentId }) => !parentId)!;

  it("lists its conversations, which belong to no user", async () => {
    const root = await rootOf("finished");
    expect(root.sentBy).toBeNull();
    expect((await client.contexts()).items).toContainEqual(
      expect.objectContaining({ id: "finished", title: root.input.text, userId: null, createdAt: root.createdAt }),
    );
  });

  it("finishes its tasks without repeating a write", async () => {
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

    const retry = await client.retry((await rootOf("failed")).id);
    expect((await ended(client, retry.id)).text).toBe("Done");

    expect((await fleet.query("select text from notes order by text")).map(({ text }) => text)).toEqual([
      "failing",
      "function paused",
      "graph finished",
      "graph next",
      "graph paused",
      "instructed guarded",
      "instructed note",
    ]);
  });

  it("gives a cost for what was stored without one", async () => {
    const { id, usage } = await rootOf("finished");
    expect(usage).toMatchObject({ modelCalls: 0, cachedTokens: 0, costUsd: 0 });
    expect((await eventsOf(client, id)).at(-1)).toMatchObject({ type: "done", data: { usage } });
  });

  it("has each of its tasks in the usage report", async () => {
    const [{ tasks }] = await fleet.query("select count(*)::integer as tasks from taskfleet.tasks");
    expect((await client.usage({ since: "2020-01-01" })).total).toMatchObject({ tasks });
  });

  it("knows a request and an A2A message that are sent again", async () => {
    const [request, message] = [await rootOf("finished"), await rootOf("a2a")];
    expect((await client.submit(...repeatedRequest)).id).toBe(request.id);
    expect((await sendRepeatedMessage(fleet.url)).id).toBe(message.id);
  });

  it("has its documents, profiles and webhook secret", async () => {
    for (const text of ["kettles", "水壶"]) {
      expect((await client.submit({ agent: "reader", text, wait: true })).text).toBe("manual");
    }
    expect((await client.profile("7")).preferences).toEqual({ currency: "euro" });
    expect(dump).toContain(await client.webhookSecret());
  });
});
