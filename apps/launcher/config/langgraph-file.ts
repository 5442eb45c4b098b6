// Reads a langgraph.json as LangGraph's own command does. It imports none of the app's code.
import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { z } from "zod";
import { messageOf, SetupError } from "../../../shared/errors.ts";
import { readEnvFile, type Environment } from "../../../shared/settings/index.ts";

const envError = 'the path of an env file, or an object such as { "NAME": "value" }';
const WithEnv = z.looseObject(
  {
    env: z
      .union(
        [z.string(), z.array(z.string()), z.record(z.string(), z.union([z.string(), z.number(), z.boolean()]))],
        envError,
      )
      .nullish(),
  },
  'an object with "graphs"',
);

const graphError = '"./file.ts:export", or an object with that as its "path"';
const GraphEntry = z.union(
  [
    z.string().transform((path) => ({ path, description: undefined })),
    z.object({ path: z.string(), description: z.string().nullish() }),
  ],
  graphError,
);

const section = <Shape extends z.ZodRawShape>(shape: Shape) => z.looseObject(shape, "an object").nullish();
const ownCode = z.unknown().optional();
const graphsError = 'an object with at least one graph, such as { "agent": "./src/graph.ts:graph" }';

/** A key that is not here is for LangGraph's Docker image or its Studio, and is passed over. */
const LangGraphFile = WithEnv.extend({
  graphs: z.record(z.string(), GraphEntry, graphsError).refine((graphs) => Object.keys(graphs).length > 0, graphsError),
  store: section({
    path: ownCode,
    index: section({
      embed: z.string("a model's name, or the path of an export").nullish(),
      dims: z.number("a number").nullish(),
      fields: z.array(z.string("a string"), "a list of strings").nullish(),
    }),
    ttl: section({
      default_ttl: z.number("a number of minutes").positive("a number of minutes above 0").nullish(),
      refresh_on_read: z.boolean("true or false").nullish(),
    }),
  }),
  auth: section({ path: ownCode }),
  encryption: section({ path: ownCode }),
  checkpointer: section({ path: ownCode, ttl: z.unknown().optional() }),
  http: section({ app: ownCode, cors: z.unknown().optional() }),
  node_loader: z.string("a module's name").nullish(),
});
export type LangGraphFile = z.infer<typeof LangGraphFile>;

/** It throws if the app depends on something that a fleet does not do. */
export function readLangGraphFile(file: string): LangGraphFile {
  const app = readAs(LangGraphFile, file);
  const refusals = [
    app.auth?.path &&
      '"auth" names handlers that Taskfleet cannot run, so callers whom they refuse would reach the graphs. Set TASKFLEET_AUTH=keys in their place',
    app.http?.app &&
      '"http.app" names routes and middleware that Taskfleet cannot serve. Run them in a server of your own, in front of the gateway',
    app.encryption?.path &&
      '"encryption" names handlers that Taskfleet cannot run, so state would be stored unencrypted. Encrypt the disk of its Postgres in their place',
    app.checkpointer?.path &&
      '"checkpointer.path" names a checkpointer that Taskfleet cannot use. It keeps state in its own Postgres, which starts empty',
    app.store?.path &&
      '"store.path" names a store that Taskfleet cannot use. It keeps the store in its own Postgres, which starts empty',
  ].filter((refusal) => typeof refusal === "string" && refusal !== "");
  if (refusals.length === 0) return app;
  const lines = refusals.map((refusal) => `${file}: ${String(refusal)}.`);
  const fix = "Then remove the key, here or in a copy of the file that TASKFLEET_CONFIG names.";
  throw new SetupError([...lines, fix].join("\n"));
}

/** What the app can run without, but whose author should know that it does. */
export function unusedKeys({ checkpointer, http, node_loader: loader, ui }: LangGraphFile): string[] {
  const { cors, app: _refused, ...routes } = http ?? {};
  return [
    checkpointer?.ttl && '"checkpointer.ttl" has no effect: set TASKFLEET_RETENTION_DAYS',
    cors && '"http.cors" has no effect: set TASKFLEET_CORS_ORIGINS',
    Object.values(routes).some(Boolean) && '"http" has no effect, since the gateway has routes of its own',
    loader && loader !== "tsx" && '"node_loader" has no effect: the app is loaded by tsx',
    ui && '"ui" has no effect: components are not built or served',
  ].filter((note): note is string => typeof note === "string" && note !== "");
}

/** Where the app's env file should be, if it names one. */
export function envFileOf(file: string): string | undefined {
  const { env } = readAs(WithEnv, file);
  return typeof env === "string" && env.trim() ? pathIn(file, env) : undefined;
}

/** Adds the app's variables to the environment. What is already set wins. An empty one is set too, as LangGraph sets it. */
export function loadAppEnv(file: string, environment: Environment): void {
  const { env } = readAs(WithEnv, file);
  // A list only names variables that the environment is to have.
  if (!env || Array.isArray(env)) return;
  const variables = typeof env === "string" ? readEnvFile(pathIn(file, env)) : env;
  for (const [name, value] of Object.entries(variables)) environment[name] ||= String(value);
}

/** A path starts at the folder of the file, and may have been typed on Windows. */
export function pathIn(file: string, path: string): string {
  return resolve(dirname(file), path.trim().replaceAll("\\", "/"));
}

function readAs<Content>(shape: z.ZodType<Content>, file: string): Content {
  let json: unknown;
  let text = "";
  try {
    // Decoded by its byte-order mark, since PowerShell writes UTF-16.
    text = legacyHookDecode(readFileSync(file));
    json = JSON.parse(text);
  } catch (cause) {
    const position = /at position (\d+)/.exec(messageOf(cause))?.[1];
    const line = position === undefined ? "" : `:${text.slice(0, Number(position)).split("\n").length}`;
    throw new SetupError(`${file}${line} cannot be read as JSON: ${messageOf(cause).replace(/\s+/g, " ")}`, { cause });
  }
  const { data, error } = shape.safeParse(json);
  if (!error) return data;
  const lines = error.issues.map(({ path, message }) =>
    path.length > 0 ? `${file}: "${path.join(".")}" must be ${message}.` : `${file} must be ${message}.`,
  );
  throw new SetupError(lines.join("\n"));
}
