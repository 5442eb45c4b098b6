import { readFileSync } from "node:fs";
import type { Command } from "commander";
import { expect, it, onTestFinished } from "vitest";
import { program } from "../../apps/cli/program.ts";
import { ERROR_STATUS } from "../../apps/gateway/errors.ts";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { bundledConfig, echoConfig } from "../../bundled/index.ts";
import { ProviderSettings } from "../../bundled/outside/settings.ts";
import { createClient } from "../../sdk/client/index.ts";
import { describeTool } from "../../shared/agents/index.ts";
import { Variables } from "../../shared/settings/index.ts";
import { a2aMethods, gatewayRoutes, toolRoutes, workerRoutes } from "../security/route-table.ts";
import { startTestFleet } from "../support/fleet.ts";

// Programs are written against all of this. A line may be added to a snapshot, and none may change or go.

const matches = (name: string, lines: string[]) =>
  expect(`${lines.join("\n")}\n`).toMatchFileSnapshot(`surface/${name}.txt`);
const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");

it("keeps its exports", async () => {
  const entries = {
    taskfleet: await import("../../sdk/index.ts"),
    "taskfleet/client": await import("../../sdk/client/index.ts"),
    "taskfleet/bundled": await import("../../bundled/index.ts"),
    "taskfleet/testing": await import("../../apps/launcher/testing.ts"),
    "taskfleet/langgraph": await import("../../apps/launcher/config/langgraph-app.ts"),
    "createClient()": createClient({ url: "http://127.0.0.1" }),
  };
  await matches(
    "exports",
    Object.entries(entries).flatMap(([entry, names]) =>
      Object.keys(names)
        .toSorted()
        .map((name) => `${entry} ${name}`),
    ),
  );
});

it("keeps the types that agents, tools and configs are written with", async () => {
  const index = read("dist/sdk/index.d.ts");
  const modules = new Set(Array.from(index.matchAll(/from "\.\/([\w-]+)\.ts"/g), ([, name]) => `sdk/${name}`));
  const client = ["index", "connection", "stream"].map((name) => `sdk/client/${name}`);
  const declarations = [
    index,
    ...[...modules, ...client, "apps/launcher/testing"].map((path) => read(`dist/${path}.d.ts`)),
  ];
  const lines = declarations
    .join("")
    .replaceAll(/\/\*\*.*?\*\//gs, "")
    .split("\n");
  await matches(
    "types",
    lines.filter((line) => line.trim() !== "" && !line.startsWith("import ")),
  );
});

// Another test holds these tables equal to what the roles really serve.
it("keeps its routes", () =>
  matches(
    "routes",
    Object.entries({ gateway: gatewayRoutes, a2a: a2aMethods, tools: toolRoutes, worker: workerRoutes }).flatMap(
      ([role, table]) =>
        Object.keys(table)
          .toSorted()
          .map((route) => `${role} ${route}`),
    ),
  ));

it("keeps the paths and the older names of A2A's methods", () =>
  matches(
    "a2a",
    Object.entries(a2aMethods)
      .flatMap(([method, { rest, legacy }]) => [...rest, legacy?.method ?? []].flat().map((way) => `${method} ${way}`))
      .toSorted(),
  ));

it("keeps its error codes", () =>
  matches(
    "errors",
    Object.entries(ERROR_STATUS)
      .map(([code, status]) => `${status} ${code}`)
      .toSorted(),
  ));

/** A line for each field of a JSON schema, with its type. A named schema is listed once, under its name. */
function fields(path: string, schema): string[] {
  const choices = schema.anyOf ?? schema.oneOf ?? schema.allOf;
  if (choices) return choices.flatMap((choice) => fields(choice.title ? `${path}<${choice.title}>` : path, choice));
  if (schema.items) return fields(`${path}[]`, schema.items);
  if (schema.properties) {
    const members = Object.entries(schema.properties).flatMap(([name, field]) =>
      fields(`${path}.${name}${schema.required?.includes(name) ? "" : "?"}`, field),
    );
    return schema.type.includes("null") ? [`${path} null`, ...members] : members;
  }
  const kinds = schema.enum?.map((value) => JSON.stringify(value)) ?? [schema.$ref?.split("/").at(-1) ?? schema.type];
  return kinds.flat().map((kind) => `${path} ${kind ?? "unknown"}`);
}

it("keeps the fields of its requests and replies", async () => {
  const fleet = await startTestFleet(echoConfig);
  onTestFinished(() => fleet.stop());
  const { paths, components } = await (await fetch(`${fleet.url}/openapi.json`)).json();
  const bodies = (name, body) => Object.values(body?.content ?? {}).flatMap(({ schema = {} }) => fields(name, schema));
  const operation = (route, { parameters = [], requestBody, responses }) => [
    ...parameters.flatMap((each) => fields(`${route} ${each.in}.${each.name}${each.required ? "" : "?"}`, each.schema)),
    ...bodies(`${route} body`, requestBody),
    ...Object.entries(responses).flatMap(([status, reply]) =>
      status < "4" ? bodies(`${route} ${status}`, reply) : [],
    ),
  ];
  const lines: string[] = [
    ...Object.entries(components.schemas).flatMap(([name, schema]) => fields(name, schema)),
    ...Object.entries(paths).flatMap(([path, methods]) =>
      Object.entries(methods).flatMap(([method, each]) => operation(`${method.toUpperCase()} ${path}`, each)),
    ),
  ];
  await matches("fields", [...new Set(lines)].toSorted());
});

it("keeps the bundled tools' arguments and results", () => {
  const lines = flattenConfig(bundledConfig)
    .tools.map(describeTool)
    .flatMap(({ name, inputSchema, outputSchema }) => [
      ...fields(`${name} input`, inputSchema),
      ...fields(`${name} output`, outputSchema),
    ]);
  return matches("tools", [...new Set(lines)].toSorted());
});

it("keeps its settings", () =>
  matches("settings", Object.keys({ ...Variables.shape, ...ProviderSettings.shape }).toSorted()));

it("keeps its commands and flags", () => {
  const usage = (command: Command, parent = ""): string[] => {
    const name = `${parent} ${command.name()}`.trim();
    const words = command.registeredArguments.map((each) => (each.required ? `<${each.name()}>` : `[${each.name()}]`));
    return [
      [name, ...words].join(" "),
      ...command.options.map(({ flags }) => `${name} ${flags}`),
      ...command.commands.flatMap((each) => usage(each, name)),
    ];
  };
  return matches("commands", usage(program));
});
