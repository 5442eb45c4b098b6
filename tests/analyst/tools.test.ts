import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { analystConfig } from "../../bundled/analyst/index.ts";
import { startBundledFleet } from "../bundled/bundled-fleet.ts";
import { scratchFolder } from "../support/services.ts";
import { sendJson, startLocalServer } from "./local-server.ts";

const [site, partner, unlisted] = await Promise.all([startLocalServer(), startLocalServer(), startLocalServer()]);
const allowHosts = [site, partner].map(({ port }) => ({ range: "127.0.0.1/32", port }));
const fleet = await startBundledFleet({ config: analystConfig, settings: { allowHosts } });
afterAll(async () => {
  for (const server of [site, partner, unlisted]) server.stop();
  await fleet.stop();
});
afterEach(() => void vi.unstubAllEnvs());

const fails = (code: string, message = /./) => ({ error: { code, message: expect.stringMatching(message) } });

/** Makes a call that waits for a person, approves it, and gives its result. */
async function approved(tool: string, given: object) {
  expect(await fleet.callTool(tool, given)).toHaveProperty("error");
  const [{ id }] = (await fleet.client.approvals({ state: "pending" })).items;
  await fleet.client.approve(id);
  return fleet.callTool(tool, given);
}

describe("python_sandbox", () => {
  const python = (code: string, inputs?: object) => fleet.callTool("python_sandbox", { code, inputs });

  test("gives what was printed and the last value, and cuts long output", async () => {
    const code = "import math\nprint('é' * 9000)\n{'sum': sum(rows), 'big': 2 ** 70, 'pi': round(math.pi, 2)}";
    expect(await python(code, { rows: [1, 2] })).toEqual({
      printed: "é".repeat(8000),
      truncated: true,
      result: { sum: 3, big: "1180591620717411303424", pi: 3.14 },
    });
  });

  test("has no files, environment or network", async () => {
    const file = join(await scratchFolder(), "private.txt");
    await writeFile(file, "private");
    const programs = [`open(${JSON.stringify(file)}).read()`, "import os\nos.getenv('PATH')", "import socket"];
    expect(await Promise.all(programs.map((code) => python(code)))).toMatchObject([
      fails("python_error", /Open/),
      fails("python_error", /getenv/),
      fails("python_error", /No module named 'socket'/),
    ]);
  });

  test("an endless loop, a huge allocation or a huge result ends that call alone", async () => {
    vi.stubEnv("TASKFLEET_ANALYST_TIMEOUT_MS", "1000");
    const programs = ["while True: pass", "'x' * 10 ** 10", "'x' * 10 ** 6", "6 * 7"];
    expect(await Promise.all(programs.map((code) => python(code)))).toMatchObject([
      fails("timeout"),
      fails("python_error", /MemoryError/),
      fails("too_large"),
      { result: 42 },
    ]);
  });
});

describe("http_request_tool", () => {
  const request = (url: string, more = {}) => fleet.callTool("http_request_tool", { url, ...more });
  const redirectTo = (location: string) => site.handle((_, response) => response.writeHead(302, { location }).end());

  test("follows a redirect, and gives another site none of the caller's headers", async () => {
    redirectTo(`${partner.url}/moved`);
    partner.handle((_, response) => sendJson(response, { ok: true }));
    const reply = await request(site.url, { headers: { "X-Api-Key": "secret" } });
    expect(reply).toMatchObject({ status: 200, url: `${partner.url}/moved`, body: { ok: true }, truncated: false });
    expect([site, partner].map(({ requests }) => requests[0].headers["x-api-key"])).toEqual(["secret", undefined]);
  });

  test("reaches no private address: not by number, by name or by a redirect", async () => {
    redirectTo(unlisted.url);
    const { port } = unlisted;
    for (const url of [unlisted.url, `http://localhost:${port}`, `http://2130706433:${port}`, site.url]) {
      expect(await request(url), url).toMatchObject(fails("address_refused", /TASKFLEET_ALLOW_HOSTS/));
    }
    expect(unlisted.requests).toEqual([]);
  });

  test("stops at its caps on redirects, size and time", async () => {
    redirectTo("/again");
    expect(await request(site.url)).toMatchObject(fails("http_error", /more than 5 times/));
    site.handle((_, response) => response.write("x".repeat(1_000_000)));
    expect(await request(site.url)).toMatchObject({ body: "x".repeat(128 * 1024), truncated: true });
    vi.stubEnv("TASKFLEET_ANALYST_TIMEOUT_MS", "200");
    site.handle((_, response) => response.write("a start"));
    expect(await request(site.url)).toMatchObject(fails("timeout"));
  });

  test("sends a change only once approved, and follows no redirect with it", async () => {
    site.handle((_, response) => response.writeHead(307, { location: "/elsewhere" }).end());
    const reply = await approved("http_request_tool", { url: site.url, method: "DELETE", body: { id: 1 } });
    expect(reply).toMatchObject({ status: 307, headers: { location: "/elsewhere" } });
    expect(site.requests.map(({ method, body }) => [method, body])).toEqual([["DELETE", '{"id":1}']]);
    expect(site.requests[0].headers).toHaveProperty("idempotency-key");
  });

  test("leaves to a person a change that may have arrived, and fails one that never left", async () => {
    vi.stubEnv("TASKFLEET_ANALYST_TIMEOUT_MS", "200");
    site.handle(() => {});
    const post = { url: site.url, method: "POST" };
    expect(await approved("http_request_tool", post)).toMatchObject(fails("outcome_unknown", /within 200 ms/));
    const [question] = (await fleet.client.approvals({ state: "pending" })).items;
    expect(question).toMatchObject({ kind: "outcome", arguments: post });
    await fleet.client.reject(question.id);
    const unsendable = { ...post, headers: { "not a name": "x" } };
    expect(await approved("http_request_tool", unsendable)).toMatchObject(fails("http_error"));
    expect(site.requests).toHaveLength(1);
  });

  test("refuses a GET that is dressed as a change, and other schemes", async () => {
    const override = { headers: { "X-HTTP-Method-Override": "DELETE" } };
    expect(await request(site.url, override)).toMatchObject(fails("invalid_arguments"));
    expect(await request(site.url.replace("http", "ftp"))).toMatchObject(fails("invalid_arguments"));
  });
});

describe("web_search_tool", () => {
  const search = () => fleet.callTool("web_search_tool", { query: "tea & cake" });
  const serve = (html: string, status = 200) => site.handle((_, response) => response.writeHead(status).end(html));
  const hit = (classes: string, href: string) =>
    `<div class="${classes}"><h2><a href="${href}">Tea &amp; <b>cake</b></a></h2><a class="result__snippet">At four</a></div>`;
  beforeEach(() => {
    vi.stubEnv("DUCKDUCKGO_BASE_URL", site.url);
    vi.stubEnv("SEARXNG_URL", "");
  });

  test("reads DuckDuckGo's results without its advertisements", async () => {
    const wrapped = "//duckduckgo.com/l/?uddg=https%3A%2F%2Fexample.com%2Ftea&amp;rut=1";
    serve(`<div id="links">${hit("web-result result--ad", "https://ad.example")}${hit("web-result", wrapped)}</div>`);
    expect((await search()).results).toEqual([
      { title: "Tea & cake", url: "https://example.com/tea", snippet: "At four" },
    ]);
    expect(new URLSearchParams(site.requests[0].body).get("q")).toBe("tea & cake");
    serve('<div id="links"><div class="no-results">No results.</div></div>');
    expect((await search()).results).toEqual([]);
  });

  test.each([
    ['<form id="challenge-form"></form>', 202, /blocked/],
    ["Down", 503, /HTTP 503/],
    ["<p>A new design</p>", 200, /unexpected form/],
  ])("takes %s for an error, not for zero results", async (html, status, reason) => {
    serve(html, status);
    expect(await search()).toMatchObject(fails("provider_error", reason));
  });

  test("uses SearXNG when it is set, and reports its outages", async () => {
    vi.stubEnv("SEARXNG_URL", site.url);
    site.handle((_, response) => sendJson(response, { results: [{ url: "https://example.com", title: "Tea" }] }));
    expect(await search()).toMatchObject({ engine: "SearXNG", results: [{ title: "Tea", snippet: "" }] });
    site.handle((_, response) => sendJson(response, { results: [], unresponsive_engines: [["bing", "timeout"]] }));
    expect(await search()).toMatchObject(fails("provider_error", /bing: timeout/));
    serve("Forbidden", 403);
    expect(await search()).toMatchObject(fails("provider_error", /search\.formats/));
  });
});

describe("file_system_tool", () => {
  const files = (operation: string, path: string, more = {}) =>
    fleet.callTool("file_system_tool", { operation, path, ...more });
  const write = (path: string, content: string) => approved("file_system_tool", { operation: "write", path, content });

  test("reads a long file in pages, under any spelling of its path", async () => {
    await write("\\reports\\./q1.txt", `${"文".repeat(8000)}end`);
    const { next_offset } = await files("read", "/reports//q1.txt");
    expect(await files("read", "reports/q1.txt", { offset: next_offset })).toEqual({
      path: "reports/q1.txt",
      content: "end",
      characters: 8003,
    });
    expect((await files("list", "reports/")).files).toHaveLength(1);
    expect((await files("list", "rep")).files).toEqual([]);
  });

  test("has no way out of the workspace, and bounds a file and their number", async () => {
    expect(await files("read", "../package.json")).toMatchObject(fails("invalid_arguments"));
    expect(await files("read", "package.json")).toMatchObject(fails("not_found"));
    expect(await files("write", "big", { content: "x".repeat(200_001) })).toMatchObject(fails("invalid_arguments"));
    await fleet.query("insert into taskfleet_sample.files select 'default', n, '' from generate_series(1, 1000) n");
    expect(await write("one-more", "")).toMatchObject(fails("workspace_full"));
  });
});

describe("data_cleaner_tool", () => {
  const clean = (text: string, schema?: object) => fleet.callTool("data_cleaner_tool", { text, schema });

  test.each([
    ["See [1]:\r\n```json\r\n{a: 'b', /* note */ c: True,}\r\n```\r\nBye", { a: "b", c: true }],
    ["Here: {“a”: [1, 2]} Hope it helps.", { a: [1, 2] }],
    ['\ufeff{"a": {"b": 1}, "c": "cut of', { a: { b: 1 }, c: "cut of" }],
    ["[12345678901234567890, 0.12345678901234566]", ["12345678901234567890", 0.12345678901234566]],
  ])("reads %j", async (text, value) => {
    expect((await clean(text)).value).toEqual(value);
  });

  test("checks a schema, and refuses prose and a pattern that would never end", async () => {
    const schema = { properties: { age: { type: "number" } } };
    expect(await clean('{"age": "x"}', schema)).toMatchObject({
      repaired: false,
      valid: false,
      errors: [expect.stringMatching(/^#\/age: .*number/)],
    });
    expect(await clean("No data today")).toMatchObject(fails("invalid_json"));
    expect(await clean(`["${"a".repeat(60)}!"]`, { items: { pattern: "^(a+)+$" } })).toMatchObject(fails("timeout"));
  });
});

describe("chart_generator", () => {
  const draw = (given: object) => fleet.callTool("chart_generator", { title: "T", ...given });
  const series = (...values: number[]) => [{ name: "s", values }];

  test("draws a pie and a diagram", async () => {
    const { echarts } = await draw({ type: "pie", labels: [2025], series: series(3) });
    expect(echarts.series).toMatchObject([{ type: "pie", data: [{ name: "2025", value: 3 }] }]);
    const fenced = "```mermaid\ngraph TD\nA-->B\n```";
    expect(await draw({ type: "mermaid", mermaid: fenced })).toEqual({ mermaid: "graph TD\nA-->B" });
  });

  test.each([
    { type: "bar", labels: ["a", "b"], series: series(1) },
    { type: "pie", labels: ["a"], series: series(-1) },
    { type: "line" },
    { type: "mermaid", mermaid: "Hello" },
    { type: "mermaid", mermaid: "graph TD\nA-->B\nclick A call run()" },
  ])("refuses %j", async (given) => {
    expect(await draw(given)).toMatchObject(fails("invalid_arguments"));
  });
});
