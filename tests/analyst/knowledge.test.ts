import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import pg from "pg";
import { afterAll, describe, expect, test } from "vitest";
import { readDocument } from "../../apps/cli/client/knowledge/read-document.ts";
import { echoConfig } from "../../bundled/echo/index.ts";
import { queryOn } from "../../shared/db/index.ts";
import { openKnowledge } from "../../shared/knowledge/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { pdf } from "../prompt/sample-files.ts";
import { startTestFleet } from "../support/fleet.ts";
import { projectFolder, runCommand } from "../support/processes.ts";
import { sendJson, startLocalServer } from "./local-server.ts";

const fleet = await startTestFleet(echoConfig);
const pool = new pg.Pool({ connectionString: fleet.settings.databaseUrl });
const endpoint = await startLocalServer();
afterAll(async () => {
  endpoint.stop();
  await Promise.all([pool.end(), fleet.stop()]);
});
const hasPgvector = (await fleet.query("select from pg_available_extensions where name = 'vector'")).length > 0;

const knowledgeOf = (tenant: string, embeddings?) =>
  openKnowledge({ db: { query: queryOn(pool) }, tenant }, embeddings);
const sources = ({ passages }) => passages.map(({ source }) => source);

test("knowledge add, list and remove", async () => {
  const cwd = await projectFolder({
    "leave.md": "# Leave\n\nStaff have 25 days.\n",
    "MANUAL.PDF": pdf("Welcome aboard", "Descale the kettle monthly"),
    "broken.pdf": "Not a PDF",
    "empty.txt": " \n",
  });
  await mkdir(join(cwd, "site"));
  await writeFile(
    join(cwd, "site/a.Html"),
    "<title>Parking &amp; bikes</title><script>tracker()</script><p>Use gate B",
  );
  const run = async (...args: string[]) => {
    const result = await runCommand(["knowledge", ...args, "--json"], { cwd, env: { TASKFLEET_URL: fleet.url } });
    return { ...result, ...JSON.parse(result.stdout) };
  };
  const search = (query: string) => knowledgeOf("default").search(query);

  const first = await run("add", ".", "missing.md");
  expect(first.code).toBe(1);
  expect(first.items.map(({ source }) => source)).toEqual(["leave.md", "MANUAL.PDF", "site/a.Html"]);
  expect(first.stderr).toMatch(/broken\.pdf.*empty\.txt: it has no text.*missing\.md: there is no such file/s);
  expect(await search("descaling")).toMatchObject({
    method: "bm25",
    note: expect.stringContaining("no embedding model"),
    passages: [{ source: "MANUAL.PDF", page: 2 }],
  });
  expect((await search("bike tracker")).passages).toMatchObject([{ title: "Parking & bikes", text: "Use gate B" }]);

  await writeFile(join(cwd, "leave.md"), "\ufeff# Leave\r\n\r\nStaff have 25 days.  \r\n");
  await writeFile(join(cwd, "site/a.Html"), "<p>Use the ramp");
  const second = await run("add", "./leave.md", "site");
  expect(second).toMatchObject({ code: 0, items: [{ change: "unchanged" }, { change: "replaced" }] });
  expect(sources(await search("gate"))).toEqual([]);

  expect(await run("remove", "./leave.md", "other.md")).toMatchObject({ code: 1, failed: [{ source: "other.md" }] });
  expect((await run("list")).items).toHaveLength(2);
  expect(sources(await search("staff"))).toEqual([]);
});

test.each([
  ["UTF-16", Buffer.from("\ufeffcafé 中文", "utf16le"), "café 中文"],
  ["Windows-1252", Buffer.from("café crème", "latin1"), "café crème"],
  ["GBK", Buffer.from("d6d0cec4", "hex"), "中文"],
])("reads a file saved as %s", async (_, bytes, text) => {
  expect(await readDocument(join(await projectFolder({ "a.txt": bytes }), "a.txt"))).toEqual({ text });
});

test("the API pages its list, and refuses a document that is empty or too long", async () => {
  for (const source of ["zz/1", "zz/2"]) await fleet.client.addDocument({ source, text: "Text\0" });
  expect(await fleet.client.documents({ cursor: "zz", limit: 1 })).toMatchObject({ nextCursor: "zz/1" });
  await expect(fleet.client.addDocument({ source: "a", text: "\n" })).rejects.toThrow(/no text/);
  await expect(fleet.client.addDocument({ source: "a", text: "x".repeat(1_000_001) })).rejects.toThrow(/split it/);
});

describe("BM25", () => {
  test("scores by the formula, on the tenant's own documents alone", async () => {
    await knowledgeOf("neighbour").add({ source: "theirs", text: "otter otter otter" });
    const knowledge = knowledgeOf("scores");
    await knowledge.add({ source: "a", text: "otter otter river bank" });
    await knowledge.add({ source: "b", text: "river mouth" });
    const expected = (Math.log(1 + 1.5 / 1.5) * 2 * 2.2) / (2 + 1.2 * (0.25 + (0.75 * 4) / 3));
    const { passages } = await knowledge.search("Which otters?");
    expect(passages).toMatchObject([{ source: "a", score: expect.closeTo(expected, 3) }]);
  });

  test("finds words however they are typed, and Chinese inside its sentences", async () => {
    const knowledge = knowledgeOf("words");
    await knowledge.add({ source: "en", text: "Zoë's résumé lists 1,200 X200 installations." });
    await knowledge.add({ source: "zh", text: "会议室由欧阳晓岚负责预订，使用Zoom开会。" });
    const queries = { en: ["zoe", "RESUME", "ｘ２００", "1200", "installation"], zh: ["晓岚是谁？", "会议", "zoom"] };
    for (const [source, each] of Object.entries(queries)) {
      for (const query of each) expect(sources(await knowledge.search(query)), query).toEqual([source]);
    }
    expect(sources(await knowledge.search("'); --"))).toEqual([]);
  });

  test("a long document is cut between sentences, and adding it twice at once leaves one copy", async () => {
    const knowledge = knowledgeOf("long");
    const text = Array.from({ length: 300 }, (_, n) => `这是第${n}句话。`).join("");
    await Promise.all(["甲", "乙"].map((title) => knowledge.add({ source: "long", title, text })));
    const { passages } = await knowledge.search("299");
    expect(passages).toMatchObject([{ text: expect.stringMatching(/^这是.{1,333}299句话。$/) }]);
  });
});

describe("with an embedding model", () => {
  const embeddings = { model: "tiny", baseUrl: endpoint.url, apiKey: undefined };
  const embed = ({ body }, response) => {
    const vectorOf = (text) => (/car|automobile/.test(text) ? [1, 0] : [0, 1]);
    sendJson(response, { data: JSON.parse(body).input.map((text, index) => ({ index, embedding: vectorOf(text) })) });
  };

  test("meaning is searched too, in documents from before the model and from its outage; or pgvector is asked for", async () => {
    await knowledgeOf("hybrid").add({ source: "earlier", text: "Wash the car" });
    await knowledgeOf("outsider").add({ source: "theirs", text: "Sell the car" });
    const knowledge = knowledgeOf("hybrid", embeddings);
    endpoint.handle((_, response) => sendJson(response, { error: { message: "No such model" } }, 404));
    const note = expect.stringMatching(hasPgvector ? /No such model/ : /create extension vector/);
    expect(await knowledge.add({ source: "later", text: "Water the ferns" })).toMatchObject({ change: "added", note });
    expect(await knowledge.search("ferns")).toMatchObject({ method: "bm25", note, passages: [{ source: "later" }] });

    endpoint.handle(embed);
    const found = await knowledge.search("automobile");
    expect([found.method, sources(found)]).toEqual(hasPgvector ? ["hybrid", ["earlier", "later"]] : ["bm25", []]);
  });

  test.runIf(hasPgvector)("a passage that is too long for the model is embedded by its start", async () => {
    endpoint.handle((request, response) =>
      JSON.parse(request.body).input.some((text) => text.length > 200)
        ? sendJson(response, { error: { message: "input (583 tokens) is too large to process" } }, 400)
        : embed(request, response),
    );
    await knowledgeOf("wordy").add({ source: "long", text: `Wash the car. ${"Rinse it well. ".repeat(40)}` });
    await knowledgeOf("wordy").add({ source: "short", text: "Water the ferns" });
    const found = await knowledgeOf("wordy", embeddings).search("automobile");
    expect([found.method, found.note, sources(found)]).toEqual(["hybrid", undefined, ["long", "short"]]);
  });

  test("OpenAI's key goes to no other endpoint", () => {
    const given = { TASKFLEET_EMBEDDINGS: "openai:tiny", OPENAI_API_KEY: "key" };
    expect(readSettings(given).embeddings).toMatchObject({ model: "tiny", apiKey: "key" });
    expect(readSettings({ ...given, TASKFLEET_EMBEDDINGS_URL: endpoint.url }).embeddings.apiKey).toBeUndefined();
  });
});
