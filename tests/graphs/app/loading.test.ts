// Each case is a process, because module hooks cannot be taken back.
import { appendFile, mkdir, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { it } from "vitest";
import { packageRoot } from "../../../apps/launcher/package-root.ts";
import type { Environment } from "../../../shared/settings/index.ts";
import { projectFolder, runCommand, runProgram } from "../../support/processes.ts";
import { appFile, builderSaying, graphSaying, IMPORTS } from "./projects.ts";

const built = (file: string) => JSON.stringify(pathToFileURL(join(packageRoot, "dist/apps/launcher", file)));

/** Loads the folder as every command does, and asks each graph directly. */
const SCRIPT = `
  (await import(${built("environment.js")})).loadEnvironment(process.env);
  const { config } = await (await import(${built("plan.js")})).readPlan(process.env);
  const { Pregel } = await import(${JSON.stringify(import.meta.resolve("@langchain/langgraph/pregel"))});
  const answers = {};
  for (const agent of config.agents) {
    const graph = agent.graph?.();
    if (graph && !(graph instanceof Pregel)) throw new Error("a second copy of LangGraph");
    answers[agent.name] = graph ? (await graph.invoke({ messages: [] })).messages.at(-1).text : agent.description;
  }
  console.log(JSON.stringify({ answers, build: config.build, store: config.store, agents: config.agents }));`;

async function load(cwd: string, env?: Environment) {
  const { code, stdout, stderr } = await runProgram(process.execPath, ["--input-type=module", "-e", SCRIPT], {
    cwd,
    env,
  });
  if (code !== 0) throw new Error(stderr);
  return { ...JSON.parse(stdout), stderr };
}

function packageFiles(folder: string, version: string, files: Record<string, string>): Record<string, string> {
  const manifest = JSON.stringify({ version, type: "module", main: "index.js" });
  const all = Object.entries({ "package.json": manifest, ...files });
  return Object.fromEntries(all.map(([name, content]) => [`${folder}/${name}`, content]));
}

const SECOND_COPY = { "index.js": 'throw new Error("a second copy was loaded")' };

it.concurrent(
  "a CommonJS app runs on the fleet's LangGraph, and all its files are in the build",
  async ({ expect }) => {
    const required = 'const { MessagesAnnotation, StateGraph } = require("@langchain/langgraph");';
    const cwd = await projectFolder({
      "package.json": "{}",
      "langgraph.json": appFile({
        graphs: { typed: "graph.ts:graph", plain: "plain.cjs:graph", built: "built.js", untyped: "untyped.js:graph" },
      }),
      "graph.ts": graphSaying(
        'readFileSync(__dirname + "/prompt.txt") + require("./word.json")',
        'import { readFileSync } from "fs"; if (require.main === module) process.exit(3);',
      ),
      "prompt.txt": "a ",
      "word.json": '"prompt"',
      "plain.cjs": `${required} module.exports = { ...{ graph: ${builderSaying('require("./word.cjs")')} } }; require("./word.cjs");`,
      "word.cjs": 'module.exports = "required";',
      "built.js": `${required} exports.__esModule = true; exports.default = ${builderSaying('"default"')};`,
      "untyped.js": graphSaying('"module"'),
      ...packageFiles("node_modules/@langchain/langgraph", "1.0.0", SECOND_COPY),
    });
    const first = await load(cwd);
    expect(first.answers).toEqual({ typed: "a prompt", plain: "required", built: "default", untyped: "module" });

    await appendFile(join(cwd, "word.cjs"), "\n");
    expect((await load(cwd)).build).not.toBe(first.build);
  },
);

it.concurrent(
  "the build follows the app's code and its langgraph.json, and not its folder or env",
  async ({ expect }) => {
    const files = {
      "langgraph.json": appFile({ env: ".env" }),
      ".env": "KEY=one",
      "graph.ts": graphSaying("prompt", 'import { prompt } from "./prompt.js";'),
      "prompt.ts": 'export const prompt = "one";',
    };
    const changes = [
      {},
      { ".env": "KEY=two" },
      { "prompt.ts": 'export const prompt = "two";' },
      { "langgraph.json": appFile({ env: { KEY: "two" } }) },
    ];
    const [first, ...builds] = await Promise.all(
      changes.map(async (change) => (await load(await projectFolder({ ...files, ...change }))).build),
    );
    expect(builds.map((build) => build === first)).toEqual([true, false, false]);
  },
);

it.concurrent("initChatModel finds the provider that pnpm has linked into the graph's package", async ({ expect }) => {
  const stored = "node_modules/.pnpm/anthropic/node_modules/@langchain/anthropic";
  const cwd = await projectFolder({
    "langgraph.json": appFile({ graphs: { agent: "./apps/agent/graph.ts:graph" } }),
    "apps/agent/graph.ts": graphSaying(
      '(await (await initChatModel("anthropic:any")).invoke("Hi")).text',
      'import { initChatModel } from "langchain";',
    ),
    ...packageFiles(stored, "1.0.0", {
      "index.js": `import { FakeListChatModel } from "@langchain/core/utils/testing";
        export class ChatAnthropic extends FakeListChatModel { constructor() { super({ responses: ["the app's own"] }); } }`,
    }),
  });
  await mkdir(join(cwd, "apps/agent/node_modules/@langchain"), { recursive: true });
  await symlink(join(cwd, stored), join(cwd, "apps/agent/node_modules/@langchain/anthropic"));

  expect((await load(cwd)).answers).toEqual({ agent: "the app's own" });
});

const aliasing = (more = {}) => JSON.stringify({ compilerOptions: { paths: { "@/*": ["./src/*"] }, ...more } });

it.concurrent("from a monorepo's root, each package's aliases are its own", async ({ expect }) => {
  const graph = graphSaying("name", 'import { name } from "@/name.js";');
  const cwd = await projectFolder({
    "langgraph.json": appFile({
      graphs: { a: "a/src/graph.ts:graph", b: "b/src/graph.ts:graph", c: "c/src/graph.ts:graph" },
    }),
    "tsconfig.json": JSON.stringify({ compilerOptions: { paths: { "@/*": ["./*"], "~root": ["./name.ts"] } } }),
    "name.ts": 'export const name = "root";',
    "a/tsconfig.json": aliasing(),
    "a/src/graph.ts": graph,
    "a/src/name.ts": 'import { name as root } from "~root"; export const name = "a in " + root;',
    "b/tsconfig.json": '{ "extends": "./base.json", /* with a comment */ }',
    "b/base.json": aliasing(),
    "b/src/graph.ts": graph,
    "b/src/name.ts": 'export { name } from "@/names";',
    "b/src/names/index.ts": 'export const name = "b";',
    "c/tsconfig.json": JSON.stringify({ files: [], references: [{ path: "./tsconfig.app.json" }] }),
    "c/tsconfig.app.json": aliasing(),
    "c/src/graph.ts": graph,
    "c/src/name.ts": 'export const name = "c";',
  });
  expect((await load(cwd)).answers).toEqual({ a: "a in root", b: "b", c: "c" });
});

it.concurrent("a config in a subfolder is compiled by the tsconfig there", async ({ expect }) => {
  const cwd = await projectFolder({
    "fleet/tsconfig.json": aliasing({ experimentalDecorators: true }),
    "fleet/src/agent.ts": `let description; const note = (_target, name) => void (description = name);
      class Decorated { @note legacy() {} }
      export const agent = { name: "own", description, run: () => "" };`,
    "fleet/taskfleet.config.ts": 'import { agent } from "@/agent"; export default { agents: [agent] };',
  });
  const env = { TASKFLEET_CONFIG: "fleet/taskfleet.config.ts" };
  expect((await load(cwd, env)).answers).toEqual({ own: "legacy" });

  await writeFile(join(cwd, "fleet/tsconfig.json"), '{ "extends": "@tsconfig/absent" }');
  await expect(load(cwd, env)).rejects.toThrow(/"paths" of fleet\/tsconfig\.json, mend that: .*@tsconfig\/absent/);
});

const OLDER = {
  "langgraph.json": appFile(),
  ...packageFiles("node_modules/@langchain/core", "0.3.7", SECOND_COPY),
  ...packageFiles("node_modules/@langchain/provider", "0.3.1", {
    "index.js": 'export { zodToJsonSchema } from "zod-to-json-schema";',
  }),
  ...packageFiles("node_modules/langchain", "0.3.2", {
    "package.json": '{ "version": "0.3.2", "type": "module", "exports": { "./text_splitter": "./split.js" } }',
    "split.js": 'export const split = (text) => text.split(" ");',
  }),
};

it.concurrent("an app for LangChain 0.3 has what version 1 removed or changed", async ({ expect }) => {
  const preamble = `import { AIMessage } from "@langchain/core/messages";
    import { RunnableLambda } from "@langchain/core/runnables";
    import { split } from "langchain/text_splitter";
    import { zodToJsonSchema } from "@langchain/provider";
    import { initChatModel } from "langchain/chat_models/universal";
    await initChatModel();
    const { title } = zodToJsonSchema({ type: "object", title: "a b" });
    const { text } = new AIMessage({ content: [{ type: "text_delta", index: 0, text: title }] });
    const mark = RunnableLambda.from((word, { configurable }) => word + configurable.mark);`;
  const graph = graphSaying('await mark.bind({ configurable: { mark: "!" } }).map().invoke(split(text))', preamble);
  const { answers, stderr } = await load(await projectFolder({ ...OLDER, "graph.ts": graph }));

  expect(answers).toEqual({ agent: "a!,b!" });
  expect(stderr).toMatch(/has @langchain\/core 0\.3\.7, langchain 0\.3\.2, but runs on Taskfleet's own 1\./);
});

it.concurrent("a config file keeps the app's graphs, env and store, and adds options", async ({ expect }) => {
  const cwd = await projectFolder({
    "langgraph.json": appFile({
      graphs: { "My Agent": "./graph.ts:graph" },
      env: "app.env",
      store: { index: { embed: "./graph.ts:embed", dims: 2, fields: ["text"] }, ttl: { default_ttl: 90 } },
    }),
    "app.env": "CITY=Oslo",
    "graph.ts": graphSaying("city", "const city = process.env.CITY; export const embed = () => [];"),
  });
  expect((await runCommand(["init", "--json"], { cwd })).stdout).toContain('"taskfleet.config.ts"');
  expect(await load(cwd)).toMatchObject({
    answers: { "my-agent": "Oslo" },
    store: { index: { dims: 2, fields: ["text"] }, ttl: { minutes: 90 } },
  });

  await appendFile(
    join(cwd, "other.ts"),
    `import { loadLangGraphApp } from "taskfleet/langgraph";
    export default await loadLangGraphApp("langgraph.json", { "My Agent": { name: "mine", attempts: 7 } });`,
  );
  expect((await load(cwd, { TASKFLEET_CONFIG: "other.ts" })).agents).toMatchObject([{ name: "mine", attempts: 7 }]);

  await appendFile(join(cwd, "app.env"), "\nTASKFLEET_AUTH=keys");
  await expect(load(cwd)).rejects.toThrow(/sets TASKFLEET_AUTH, but a fleet with a config file/);
});

it.concurrent("a langgraph.json that the config does not load is not read", async ({ expect }) => {
  const config = 'export default { agents: [{ name: "own", description: "mine", run: () => "" }] };';
  const cwd = await projectFolder({ "langgraph.json": "{", "taskfleet.config.ts": config });
  expect((await load(cwd)).answers).toEqual({ own: "mine" });
});

const NO_GRAPH = "export const graph = { invoke() {} }, text = 'graph';";

it.concurrent.for([
  ["a missing file", { agent: "./absent.ts:graph" }, /the graph "agent" is in absent\.ts, but there is no such file/],
  [
    "a missing export",
    { agent: "./graph.ts:app" },
    /"app" of graph\.ts, which has no such export\. It exports graph, text/,
  ],
  ["what is no graph", { agent: "./graph.ts:text" }, /the graph "agent" is not a graph/],
  ["a graph in Python", { agent: "./graph.py:graph" }, /the graph "agent" is in Python/],
  ["two ids of one name", { Bot: "graph.ts:graph", bot: "graph.ts:graph" }, /"bot" and the graph "Bot" would both be/],
  ["a graph that does not compile", { agent: "./loose.ts" }, /"agent" does not compile: .*unknown node/],
] as const)("%s is one line that names the graph", async ([, graphs, line], { expect }) => {
  const loose = `${IMPORTS} export default ${builderSaying("1")}.addEdge("say", "nowhere");`;
  const cwd = await projectFolder({ "langgraph.json": appFile({ graphs }), "graph.ts": NO_GRAPH, "loose.ts": loose });
  const { code, stderr } = await runCommand(["migrate"], { cwd });

  expect(code).toBe(1);
  expect(stderr.trimEnd().split("\n")).toEqual([expect.stringMatching(line)]);
});

it.concurrent("an app with auth is refused by the gateway too", async ({ expect }) => {
  const cwd = await projectFolder({ "langgraph.json": appFile({ auth: { path: "./auth.ts:auth" } }) });
  expect(await runCommand(["gateway"], { cwd })).toMatchObject({ code: 1, stderr: expect.stringContaining('"auth"') });
});
