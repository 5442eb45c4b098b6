import { join } from "node:path";
import { expect, it } from "vitest";
import { readLangGraphFile, unusedKeys } from "../../../apps/launcher/config/langgraph-file.ts";
import { loadEnvironment, type Environment } from "../../../apps/launcher/environment.ts";
import { projectFolder } from "../../support/processes.ts";
import { appFile } from "./projects.ts";

async function fileOf(content: string | Buffer, others: Record<string, string | Buffer> = {}): Promise<string> {
  return join(await projectFolder({ "langgraph.json": content, ...others }), "langgraph.json");
}

function environmentOf(file: string, shell: Environment = {}): Environment {
  const environment = { ...shell, TASKFLEET_CONFIG: file };
  loadEnvironment(environment);
  return environment;
}

const windows = `\uFEFF${appFile({ env: ".\\config\\app.env" }).replaceAll("\n", "\r\n")}`;

it.for(["utf8", "utf16le"] as const)("reads the files as Windows saves them, in %s", async (encoding) => {
  const file = await fileOf(Buffer.from(windows, encoding), {
    "config/app.env": Buffer.from("\uFEFFCITY=Zürich\r\nPREFIX=\r\n", encoding),
  });
  expect(readLangGraphFile(file).graphs).toEqual({ agent: { path: "./graph.ts:graph" } });
  expect(environmentOf(file)).toMatchObject({ CITY: "Zürich", PREFIX: "" });
});

it("takes variables from an object, under those that are set", async () => {
  const file = await fileOf(appFile({ env: { CITY: "Oslo", LIMIT: 3, REGION: "north" } }));
  expect(environmentOf(file, { REGION: "south" })).toMatchObject({ CITY: "Oslo", LIMIT: "3", REGION: "south" });
});

it.for([".absent", ["CITY"], null])("goes on with no variables when env is %j", async (env) => {
  expect(environmentOf(await fileOf(appFile({ env }))).CITY).toBeUndefined();
});

it.for([
  [{ auth: { path: "./auth.ts:auth" } }, /"auth" names handlers.*TASKFLEET_AUTH=keys/],
  [{ http: { app: "./app.ts:app" } }, /"http.app" names routes/],
  [{ encryption: { path: "./crypt.ts:crypt" } }, /"encryption".*unencrypted/],
  [{ checkpointer: { path: "./saver.ts:saver" } }, /"checkpointer.path"/],
  [{ store: { path: "./store.ts:store" } }, /"store.path"/],
  [{ auth: "./auth.ts:auth" }, /"auth" must be an object/],
  [{ graphs: {} }, /"graphs" must be an object with at least one graph/],
  [{ graphs: { agent: { file: "./graph.ts" } } }, /"graphs.agent" must be "\.\/file\.ts:export"/],
  [{ env: 3 }, /"env" must be the path of an env file/],
  [{ store: { ttl: { default_ttl: "60" } } }, /"store.ttl.default_ttl" must be a number of minutes/],
] as const)("refuses %j", async ([more, message]) => {
  const file = await fileOf(appFile(more));
  expect(() => readLangGraphFile(file)).toThrow(message);
});

it("names the line of a mistake in the JSON", async () => {
  const file = await fileOf('{\n  "graphs": { "agent": "./graph.ts:graph" },\n}');
  expect(() => readLangGraphFile(file)).toThrow(/langgraph\.json:3 cannot be read as JSON/);
});

it("passes over the keys of LangGraph's image, and notes those that a fleet sets in another way", async () => {
  const harmless = { $schema: "", node_version: "20", dependencies: ["."], auth: { disable_studio_auth: true } };
  expect(unusedKeys(readLangGraphFile(await fileOf(appFile(harmless))))).toEqual([]);

  const elsewhere = { http: { cors: { allow_origins: ["*"] } }, checkpointer: { ttl: { default_ttl: 60 } } };
  expect(unusedKeys(readLangGraphFile(await fileOf(appFile(elsewhere))))).toEqual([
    expect.stringContaining("TASKFLEET_RETENTION_DAYS"),
    expect.stringContaining("TASKFLEET_CORS_ORIGINS"),
  ]);
});
