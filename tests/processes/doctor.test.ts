import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { afterAll, expect, test } from "vitest";
import { projectFolder, runCommand } from "../support/processes.ts";
import type { Script } from "../support/scripted-model.ts";
import { startScriptedAnthropic } from "../support/scripted-anthropic.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const KEY = "a-key-of-no-known-shape";
const [openAi, anthropic] = await Promise.all([startScriptedOpenAi(), startScriptedAnthropic()]);
/** Embeds under /works, and elsewhere refuses with the key that it was sent. */
const embedder = createServer((request, response) => {
  const works = request.url!.startsWith("/works");
  const data = [0, 1].map((index) => ({ index, embedding: [index, 1, 0] }));
  response.writeHead(works ? 200 : 401, { "content-type": "application/json" });
  response.end(JSON.stringify(works ? { data } : { error: { message: `Bad ${request.headers.authorization}` } }));
}).listen(0, "127.0.0.1");
await once(embedder, "listening");
const embedderUrl = `http://127.0.0.1:${(embedder.address() as AddressInfo).port}`;
afterAll(() => Promise.all([openAi.stop(), anthropic.stop(), once(embedder.close(), "close")]));

const capable: Script = ({ user, results, tools }) => {
  if (results[0]) return `It is ${results[0]}`;
  if (user.includes("A17")) return { calls: [{ name: tools[0]!, arguments: { order: "A17" } }] };
  if (!user.includes("Ada")) return "Hello";
  const person = { name: "Ada", age: 36 };
  return tools[0] ? { calls: [{ name: tools[0], arguments: person }] } : JSON.stringify(person);
};

async function doctor(agents: Record<string, object>, args: string[], env = {}) {
  const cwd = await projectFolder({
    "taskfleet.config.ts": `
      import { defineAgent, defineConfig } from "taskfleet";
      export default defineConfig({
        agents: Object.entries(${JSON.stringify(agents)}).map(([name, fields]) =>
          defineAgent({ name, description: name, instructions: "Help.", ...fields })),
      });`,
  });
  const result = await runCommand(["doctor", ...args], { cwd, env });
  expect(result.stdout + result.stderr).not.toContain(KEY);
  return result;
}
const at = (name: string, { url }: { url: string }, more = {}) => ({ name, baseUrl: url, apiKey: KEY, ...more });
const embeddings = (path: string) => ({
  TASKFLEET_EMBEDDINGS: "small",
  TASKFLEET_EMBEDDINGS_URL: embedderUrl + path,
  TASKFLEET_EMBEDDINGS_API_KEY: KEY,
});

test("each model is tried once, with the fallback and the embedding model, and no database", async () => {
  for (const server of [openAi, anthropic]) server.script(capable);
  const model = at("openai:good", openAi, { price: { input: 1_000, output: 1_000 }, contextTokens: 8_192 });
  const agents = { a: { model, fallbackModel: at("anthropic:spare", anthropic) }, b: { model }, c: {} };
  const { code, stdout } = await doctor(agents, [], embeddings("/works"));

  expect(stdout).toContain(`openai:good at ${new URL(openAi.url).origin}, for a, b\n`);
  expect(stdout).toMatch(/anthropic:spare at \S+, as the fallback of a\n/);
  expect(stdout.match(/^ {2}ok +(reply|tools|structured output) /gm)).toHaveLength(6);
  expect(stdout).toContain("These checks cost $0.072.");
  expect(stdout).toMatch(/warning +price +Unknown[^]*warning +window +Unknown/);
  expect(stdout).toContain("vectors of 3 dimensions");
  expect(stdout).toContain("On the offline engine: c.\n3 models: 3 passed, 0 failed.");
  expect([code, openAi.requests.length]).toEqual([0, 4]);
});

test("each failure has its verdict and its fix, and stops no other model's checks", async () => {
  openAi.script((request) => {
    const { model } = request.body;
    if (model === "locked") return { error: { status: 401, message: `No such key: ${KEY}` } };
    if (model === "down") return { error: { status: 503 } };
    if (model === "chatty") return `I only chat, and your key is ${KEY}`;
    if (model === "forgetful" && request.results[0]) return { error: { status: 400, message: "A field is missing" } };
    return capable(request);
  });
  const agents = {
    ...Object.fromEntries(
      ["locked", "down", "chatty", "forgetful"].map((name) => [name, { model: at(`openai:${name}`, openAi) }]),
    ),
    budgeted: { model: at("openai:unpriced", openAi), budget: { costUsd: 1 } },
    misnamed: { model: "acme:large" },
  };
  const { code, stdout } = await doctor(agents, ["--json"], embeddings("/refuses"));

  const { ok, models } = JSON.parse(stdout);
  const failures = models.flatMap(({ model, checks }) =>
    checks.filter(({ verdict }) => verdict === "failed").map((check) => ({ model, ...check })),
  );
  const saying = (words: string) => expect.stringContaining(words);
  expect(failures).toMatchObject([
    { model: "openai:locked", name: "reply", code: "model_auth", fix: saying("API key") },
    { model: "openai:down", name: "reply", code: "model_unavailable", fix: saying("base URL") },
    { model: "openai:chatty", name: "tools", detail: saying("called no tool"), fix: saying("--jinja") },
    { model: "openai:chatty", name: "structuredOutput", fix: saying("stronger model") },
    { model: "openai:forgetful", name: "tools", code: "model_request", detail: saying("A field is missing") },
    { model: "openai:unpriced", name: "price", detail: saying("budgeted") },
    { model: "acme:large", name: "setup", detail: saying("unknown model") },
    { model: "small", name: "embedding", fix: saying("TASKFLEET_EMBEDDINGS_API_KEY") },
  ]);
  expect(models[0].checks[1]).toMatchObject({ name: "tools", verdict: "skipped" });
  expect([code, ok]).toEqual([1, false]);
});
