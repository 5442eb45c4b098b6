import { z } from "zod";
import { defineTool, ToolError } from "../../../sdk/index.ts";
import { getJson } from "../../outside/get-json.ts";
import { providerSettings } from "../../outside/settings.ts";

const Result = z.object({ title: z.string(), url: z.string(), snippet: z.string() });
type Result = z.infer<typeof Result>;

interface Search {
  query: string;
  baseUrl: string;
  timeoutMs: number;
  signal: AbortSignal;
}

const SearxngReply = z.object({
  results: z.array(z.object({ url: z.string(), title: z.string(), content: z.string().nullish() })),
  unresponsive_engines: z.array(z.array(z.unknown())).default([]),
});

export const webSearch = defineTool({
  name: "web_search_tool",
  description: "Search the web, and get titles, addresses and snippets.",
  kind: "read",
  input: z.object({ query: z.string().trim().min(1).max(499), limit: z.int().min(1).max(10).default(5) }),
  output: z.object({ engine: z.enum(["DuckDuckGo", "SearXNG"]), results: z.array(Result) }),
  async run({ query, limit }, { signal }) {
    const { SEARXNG_URL, DUCKDUCKGO_BASE_URL, TASKFLEET_LOOKUP_TIMEOUT_MS: timeoutMs } = providerSettings();
    const baseUrl = SEARXNG_URL ?? DUCKDUCKGO_BASE_URL ?? "https://html.duckduckgo.com";
    const results = await (SEARXNG_URL ? searxng : duckDuckGo)({ query, baseUrl, timeoutMs, signal });
    return { engine: SEARXNG_URL ? ("SearXNG" as const) : ("DuckDuckGo" as const), results: results.slice(0, limit) };
  },
});

async function searxng({ query, baseUrl, ...limits }: Search): Promise<Result[]> {
  const { results, unresponsive_engines: failed } = await getJson(
    { name: "SearXNG", baseUrl: baseUrl.replace(/\/search\/?$/, ""), key: ["key", undefined], ...limits },
    "/search",
    { q: query, format: "json" },
    SearxngReply,
  ).catch((error: unknown) => {
    if (!(error instanceof ToolError) || !error.message.includes("HTTP 403")) throw error;
    throw new ToolError(`${error.message}. Add json to search.formats in its settings.yml`, { code: error.code });
  });
  if (results.length === 0 && failed.length > 0) {
    const engines = failed.map((engine) => engine.join(": ")).join("; ");
    throw new ToolError(`SearXNG failed: its engines did not answer (${engines})`, { code: "provider_error" });
  }
  return results.map(({ title, url, content }) => ({ title, url, snippet: content ?? "" }));
}

/** DuckDuckGo has no API, so this reads the first page of its plain HTML version. */
async function duckDuckGo({ query, baseUrl, timeoutMs, signal }: Search): Promise<Result[]> {
  const failure = (reason: string): ToolError =>
    new ToolError(`DuckDuckGo failed: ${reason}. Set SEARXNG_URL to search elsewhere`, { code: "provider_error" });
  const timeout = AbortSignal.timeout(timeoutMs);
  const { status, html } = await fetch(`${baseUrl.replace(/\/+$/, "")}/html/`, {
    method: "POST",
    headers: { "user-agent": "Taskfleet" },
    body: new URLSearchParams({ q: query, kl: "wt-wt" }),
    signal: AbortSignal.any([signal, timeout]),
  })
    .then(async (response) => ({ status: response.status, html: await response.text() }))
    .catch(() =>
      Promise.reject(failure(timeout.aborted ? `no reply within ${timeoutMs} ms` : "it could not be reached")),
    );

  const page = (await import("node-html-parser")).parse(html);
  if (status === 202 || page.querySelector("#challenge-form")) throw failure("it blocked the request as automated");
  if (status !== 200) throw failure(`HTTP ${status}`);
  const results = page.querySelectorAll("#links .web-result:not(.result--ad)").flatMap((result) => {
    const link = result.querySelector("h2 a");
    const href = link?.getAttribute("href");
    if (!link || !href || !URL.canParse(href, baseUrl)) return [];
    const snippet = result.querySelector(".result__snippet")?.text.trim() ?? "";
    // A link may go through DuckDuckGo's redirector.
    return { title: link.text.trim(), url: new URL(href, baseUrl).searchParams.get("uddg") ?? href, snippet };
  });
  if (results.length === 0 && !page.querySelector(".no-results")) throw failure("its page has an unexpected form");
  return results;
}
