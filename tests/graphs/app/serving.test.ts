import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import type { RoleProcess } from "../../../apps/launcher/role-process.ts";
import { createClient, type Client } from "../../../sdk/client/index.ts";
import { projectFolder, runCommand, spawnProcess } from "../../support/processes.ts";
import { createServices, type Services } from "../../support/services.ts";
import { appFile, builderSaying, IMPORTS } from "./projects.ts";

const graphs = {
  compiled: { path: "./src/graphs.ts:compiled", description: "Names the city" },
  myBuilder: "./src/graphs.ts:builder",
  "ReAct Agent": "./src/graphs.ts:agent",
  助手: "./src/graphs.ts:functional",
  promised: "./src/graphs.ts:promised",
  default: "./src/graphs.ts",
  made: "./src/graphs.ts:make",
  personal: "./src/graphs.ts:makeForUser",
  annotated: "./src/graphs.ts:annotated",
  faulty: "./src/graphs.ts:makeNothing",
};

const source = `${IMPORTS}
import { FakeListChatModel } from "@langchain/core/utils/testing";
import { Annotation, entrypoint, interrupt, MemorySaver } from "@langchain/langgraph";
import { createAgent } from "langchain";
import { z } from "zod";

const place = process.env.CITY + ", " + process.env.COUNTRY;
export const compiled = ${builderSaying("place")}.compile({ checkpointer: new MemorySaver() });
export const builder = ${builderSaying('"builder"')};
export const agent = createAgent({ model: new FakeListChatModel({ responses: ["agent"] }), tools: [] });
export const functional = entrypoint("functional", async () => "functional");
export const promised = Promise.resolve(${builderSaying('"promised"')}.compile());
export default ${builderSaying('"default"')}.compile({ checkpointer: true });
export const make = () => ${builderSaying('"made"')};
export const annotated = new StateGraph(MessagesAnnotation, Annotation.Root({ tone: Annotation }))
  .addNode("say", (_, { configurable }) => ({ messages: [["ai", configurable.tone + " " + configurable.secret]] }))
  .addEdge("__start__", "say")
  .compile();
export const makeNothing = () => undefined;
export async function makeForUser({ configurable: { user_id, tone, secret } }, { executionRuntime }) {
  const built = [user_id, tone, executionRuntime.context.tone, secret].join("/");
  return new StateGraph(MessagesAnnotation, z.object({ tone: z.string().optional() }))
    .addNode("ask", () => ({ messages: [{ role: "assistant", content: built + " " + interrupt("Sure?") }] }))
    .addEdge("__start__", "ask")
    .compile({ checkpointer: false });
}`;

let cwd: string;
let services: Services;
let fleet: RoleProcess;
let client: Client;

beforeAll(async () => {
  cwd = await projectFolder({
    "langgraph.json": appFile({ graphs, env: "./.config/app.env", node_version: "20", dependencies: ["."] }),
    ".config/app.env": "CITY=Oslo",
    ".env": "CITY=Bergen\nCOUNTRY=Norway",
    "src/graphs.ts": source,
  });
  services = await createServices();
  const { code, stderr } = await runCommand(["migrate"], { cwd, services });
  if (code !== 0) throw new Error(stderr);
  fleet = await spawnProcess(["start", "--watch"], { cwd, services });
  client = createClient({ url: String(fleet.gatewayUrl) });
});

afterAll(async () => {
  await fleet?.kill("SIGTERM");
  await services?.stop();
});

const ask = (agent?: string, metadata = {}) => client.submit({ agent, text: "Hi", metadata, wait: true });

it.for([
  ["compiled", "Oslo, Norway"],
  ["mybuilder", "builder"],
  ["react-agent", "agent"],
  ["graph-e5ce5f", "functional"],
  ["promised", "promised"],
  ["default", "default"],
  ["made", "made"],
])("serves %s", async ([agent, text]) => {
  expect(await ask(agent)).toMatchObject({ state: "completed", text });
});

it("makes the first graph the default, with its description", async () => {
  expect(await ask()).toMatchObject({ agent: "compiled" });
  expect(JSON.stringify(await client.agents())).toContain("Names the city");
});

it("builds a factory's graph for each user, and again after a pause, in check and in replay", async () => {
  const [ann, bob] = await Promise.all([
    ask("personal", { userId: "ann", tone: "dry", secret: "undeclared" }),
    ask("personal", { userId: "bob" }),
  ]);
  const checked = await runCommand(["check", "--json"], { cwd, services });
  expect(JSON.parse(checked.stdout)).toEqual({ tasks: 2, incompatible: [], undecided: [] });

  expect(await client.answer(ann.id, { text: "yes", wait: true })).toMatchObject({ text: "ann/dry/dry/ yes" });
  expect(await client.answer(bob.id, { text: "no", wait: true })).toMatchObject({ text: "bob/// no" });

  await writeFile(join(cwd, "trace.json"), JSON.stringify(await client.trace(ann.id)));
  expect(await runCommand(["replay", "trace.json"], { cwd })).toMatchObject({ code: 0 });
});

it("fails the task of a factory that gives no graph", async () => {
  expect((await ask("faulty")).error?.message).toMatch(/the graph "faulty" is not a graph/);
});

it("reloads when the app's env file or its langgraph.json changes", async () => {
  const reloads = () => fleet.output().split("Reloaded").length - 1;
  await writeFile(join(cwd, ".config/app.env"), "CITY=Tromsø");
  await expect.poll(reloads).toBe(1);
  expect((await ask("compiled")).text).toBe("Tromsø, Norway");

  await writeFile(join(cwd, "langgraph.json"), appFile({ graphs, env: { CITY: "Bodø" } }));
  await expect.poll(reloads).toBe(2);
  expect((await ask("compiled")).text).toBe("Bodø, Norway");
});

it("gives a graph the keys that its Annotation declares", async () => {
  expect((await ask("annotated", { tone: "dry", secret: "s" })).text).toBe("dry undefined");
});
