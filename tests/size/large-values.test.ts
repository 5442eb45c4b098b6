import { randomBytes, randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { deleteExpired } from "../../shared/tasks/index.ts";
import { http, openEvents, startRig, type Rig } from "../gateway/rig.ts";

const MIB = 1024 * 1024;
let rig: Rig;
beforeAll(async () => void (rig = await startRig()));
afterAll(() => rig.stop());

const base64 = (bytes: number) => randomBytes(bytes).toString("base64");
const post = (body: unknown, path = "/api/tasks") => http(rig.a.url + path, body);
const get = async (path: string) => (await http(rig.b.url + path)).body;
const rows = async (text: string, values?: unknown[]) => (await rig.backend.db.query(text, values)).rows;
const valuesOf = async (contextId: string) =>
  (await rows("select length(value) from taskfleet.large_values where context_id = $1 order by 1", [contextId])).map(
    ({ length }) => length,
  );

async function pagesOf(path: string) {
  const pages = [];
  for (let cursor = ""; ;) {
    const page = await get(`${path}&cursor=${cursor}`);
    pages.push(page);
    if (page.nextCursor === null) return pages;
    cursor = page.nextCursor;
  }
}

describe("a large value", () => {
  it("is stored once, however many rows hold it, and every route gives it whole", async () => {
    const [contextId, file, text] = [randomUUID(), { name: "scan", bytes: base64(300_000) }, base64(30_000)];
    const { id } = await rig.a.client.submit({ text, files: [file], contextId });
    const live = await openEvents(`${rig.b.url}/api/tasks/${id}/events`);
    const run = await rig.claim(id);
    await run.attach({ name: "copy", file });
    await run.ask(text);
    expect((await get(`/api/tasks/${id}`)).text).toBe(text);
    await post({ text: "this one", files: [file] }, `/api/tasks/${id}/messages`);
    await (await rig.claim(id)).complete(text);

    expect(await valuesOf(contextId)).toEqual([text.length, file.bytes.length]);
    const inline = `select max(length(stored))::integer as longest from (
      select t::text from taskfleet.tasks t where root_id = $1 union all select e::text from taskfleet.events e where root_id = $1
      union all select a::text from taskfleet.artifacts a where task_id = $1 union all select result::text from taskfleet.waits where root_id = $1
      union all select t::text from taskfleet.turns t where context_id = $2) every_row (stored)`;
    expect((await rows(inline, [id, contextId]))[0].longest).toBeLessThan(2_000);

    const whole = { text, input: { text, files: [file] }, artifacts: [{ name: "copy", file }] };
    expect(await get(`/api/tasks/${id}`)).toMatchObject(whole);
    expect((await get(`/api/tasks/${id}/trace`)).tasks).toMatchObject([whole]);
    expect((await get(`/api/contexts/${contextId}/messages`)).items).toMatchObject([
      { text, files: [file] },
      { text },
      { files: [file] },
      { text },
    ]);
    const replayed = await (await openEvents(`${rig.b.url}/api/tasks/${id}/events`)).ended;
    expect(await live.ended).toEqual(replayed);
    expect(replayed.map(({ data }) => data.artifact?.file.bytes ?? data.text).filter(Boolean)).toEqual([
      file.bytes,
      text,
      text,
    ]);
  });

  it("that 0.1.0 stored inside its task's row opens whole, runs, and stays out of lists", async () => {
    const contextId = randomUUID();
    const input = { text: "see", files: [{ name: "old", bytes: base64(2 * MIB) }] };
    const { id } = await rig.a.client.submit({ text: "see", contextId });
    await rows("update taskfleet.tasks set input = $2 where id = $1", [id, JSON.stringify(input)]);
    await (await rig.claim(id)).complete("seen");

    expect((await get(`/api/tasks/${id}`)).input).toEqual(input);
    expect((await get(`/api/contexts/${contextId}/messages`)).items[0]).toMatchObject(input);
    expect((await get(`/api/tasks?contextId=${contextId}`)).items[0].input.files).toEqual([{ name: "old" }]);
  });

  it("is not published in Redis", async () => {
    const listener = rig.backend.redis.duplicate({ enableOfflineQueue: true });
    onTestFinished(() => listener.disconnect());
    const published: string[] = [];
    listener.on("pmessage", (_pattern, _channel, payload: string) => published.push(payload));
    await listener.psubscribe("*");
    const run = await rig.claim((await rig.a.client.submit("draw")).id);
    await run.attach({ name: "image", file: { bytes: base64(MIB) } });
    await run.complete("drawn");
    await expect.poll(() => published.at(-1)).toContain("drawn");
    expect(published.join().length).toBeLessThan(10_000);
  });

  it("that looks like a reference stays the text that it is", async () => {
    const contextId = randomUUID();
    const text = `\uFDD0${"a".repeat(43)}:20000;`;
    const { id } = await rig.a.client.submit({
      text,
      data: [text.repeat(1_000), "\0\ud800".repeat(10_000)],
      contextId,
    });
    expect((await get(`/api/tasks/${id}`)).input).toEqual({
      text,
      data: [text.repeat(1_000), "\uFFFD".repeat(20_000)],
    });
  });

  it("is erased with its conversation, and stays in another that has the same", async () => {
    const [erased, kept, bytes] = [randomUUID(), randomUUID(), base64(30_000)];
    for (const contextId of [erased, kept]) await rig.a.client.submit({ text: "see", files: [{ bytes }], contextId });
    await fetch(`${rig.a.url}/api/contexts/${erased}`, { method: "DELETE" });
    expect([await valuesOf(erased), await valuesOf(kept)]).toEqual([[], [bytes.length]]);
  });

  it("goes with the last task that has it, unless the transcript has it too", async () => {
    const contextId = randomUUID();
    const [said, own, shared] = [base64(30_000), base64(33_000), base64(36_000)];
    async function finish(text: string, ...made: string[]) {
      const run = await rig.claim((await rig.a.client.submit({ text, contextId })).id);
      for (const [name, bytes] of made.entries()) await run.attach({ name: String(name), file: { bytes } });
      await run.complete("done");
      return run.id;
    }
    async function expire(id: string) {
      await rows("update taskfleet.tasks set created_at = '2020-01-01', updated_at = '2020-01-01' where id = $1", [id]);
      await deleteExpired(rig.backend.db, 86_400_000);
    }
    const [first, second] = [await finish(said, own, shared), await finish("again", shared)];
    await expire(first);
    expect(await valuesOf(contextId)).toEqual([said.length, shared.length]);
    await expire(second);
    expect(await valuesOf(contextId)).toEqual([]);
  });
});

describe("a page", () => {
  it("of tasks has their files' names and not their bytes", async () => {
    const contextId = randomUUID();
    const files = [
      { name: "a", bytes: base64(3 * MIB) },
      { name: "b", url: `data:;base64,${base64(MIB)}` },
      { url: "https://example.com/c" },
    ];
    for (let count = 0; count < 3; count++) await rig.a.client.submit({ text: "see", files, contextId });
    const page = await get(`/api/tasks?contextId=${contextId}&limit=200`);
    expect(page.items.map(({ input }: { input: object }) => input)).toEqual(
      Array(3).fill({ text: "see", files: [{ name: "a" }, { name: "b" }, { url: "https://example.com/c" }] }),
    );
  });

  it.for([
    ["long texts", () => ({ text: base64(MIB) })],
    ["data in many small parts", () => ({ text: "see", data: Array.from({ length: 1_000 }, () => base64(1_000)) })],
  ] as const)("of %s ends at 4 MiB, and the next goes on from there", async ([_name, message]) => {
    const contextId = randomUUID();
    const ids = [];
    for (let count = 0; count < 5; count++) {
      const run = await rig.claim((await rig.a.client.submit({ ...message(), contextId })).id);
      await run.complete("done");
      ids.push(run.id);
    }
    const tasks = await pagesOf(`/api/tasks?contextId=${contextId}&limit=200`);
    const turns = await pagesOf(`/api/contexts/${contextId}/messages?limit=200`);
    expect(tasks.flatMap(({ items }) => items).map(({ id }) => id)).toEqual(ids.toReversed());
    expect(turns.flatMap(({ items }) => items).map(({ taskId }) => taskId)).toEqual(ids.flatMap((id) => [id, id]));
    expect(Math.max(...[...tasks, ...turns].map((page) => JSON.stringify(page).length))).toBeLessThan(4.01 * MIB);
  });
});

describe("at the door", () => {
  it("a file of 25 MiB is taken, in lines too, and one byte more is refused", async () => {
    const bytes = base64(25 * MIB);
    const taken = await post({ text: "see", files: [{ bytes: bytes.replaceAll(/.{76}/g, "$&\r\n") }] });
    expect((await get(`/api/tasks/${taken.body.id}`)).input.files[0].bytes === bytes).toBe(true);
    const refused = await post({ text: "see", files: [{ bytes }, { bytes: "AA==" }] });
    expect([refused.status, refused.body.error.message]).toEqual([413, "A message's files may have 25 MiB together"]);
  });

  it.for([
    ["3.9 MB of metadata", { metadata: { notes: "x".repeat(3_900_000) } }, "Metadata may have 256 KiB"],
    [
      "metadata of many keys",
      { metadata: Object.fromEntries(Array(1_001).fill(0).entries()) },
      "Metadata may have 1000 keys",
    ],
    [
      "a text that uses the room for files",
      { text: "x".repeat(5 * MIB) },
      "A message may have 4 MiB, apart from its files",
    ],
    ["a file's name that does", { files: [{ name: "x".repeat(5 * MIB), bytes: "" }] }, "apart from its files"],
    [
      "data that would be slow to parse",
      { data: Array(2 * MIB).fill([]) },
      "body may be 4 MiB at most, apart from its files",
    ],
  ] as const)("%s is refused", async ([_name, fields, message]) => {
    const { status, body } = await post({ text: "go", ...fields });
    expect([status, body.error]).toEqual([413, { code: "too_large", message: expect.stringContaining(message) }]);
  });

  it("a token cannot carry more metadata than a task", async () => {
    expect((await post({ metadata: { notes: "x".repeat(300_000) } }, "/api/tokens")).status).toBe(413);
  });
});
