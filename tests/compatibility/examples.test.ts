import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import * as client from "../../sdk/client/index.ts";
import * as sdk from "../../sdk/index.ts";
import { root, typeErrors } from "../support/type-check.ts";

const sources = readdirSync(join(root, "sdk"), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".ts"))
  .map((name) => `sdk/${name}`)
  .concat("apps/launcher/testing.ts", "apps/launcher/config/langgraph-app.ts");

/** An example uses these without importing them. */
const IMPORTS = `
import { ${Object.keys(sdk).join(", ")} } from "taskfleet";
import { ${Object.keys(client).join(", ")} } from "taskfleet/client";
import { startFleet } from "taskfleet/testing";
import { z } from "zod";`;

/** The names that an example may take as given. They are globals, so an example may also declare its own. */
const GIVEN = `
import type { Agent, AgentContext, Config, Database, Tool, ToolContext } from "taskfleet";
import type { Approval, Client, Task } from "taskfleet/client";
import type { z } from "zod";

declare global {
  const ctx: AgentContext;
  const context: ToolContext;
  const db: Database;
  const fleet: Client;
  const task: Task;
  const approval: Approval;
  const reply: Response;
  const config: Config;
  const notes: Agent;
  const addNote: Tool;
  const refund: Tool<z.ZodObject<{ orderId: z.ZodInt; cents: z.ZodInt }>, z.ZodObject<{ id: z.ZodInt }>>;
}`;

/** Each example is a module of its own, named for the file and the line that it comes from. */
function examplesIn(path: string): [string, string][] {
  const text = readFileSync(join(root, path), "utf8");
  return Array.from(text.matchAll(/@example\b(.*?)(?=^\s*\* @|\*\/)/gms), ({ 1: code = "", index }) => {
    const line = text.slice(0, index).split("\n").length;
    return [`${path.replaceAll("/", "-")}-line-${line}.ts`, `${IMPORTS}\n${code.replaceAll(/^ *\* ?/gm, "")}`];
  });
}

it("has only examples that compile in its doc comments", async () => {
  const examples = sources.flatMap(examplesIn);
  expect(examples).not.toHaveLength(0);
  expect(await typeErrors({ ...Object.fromEntries(examples), "given.ts": GIVEN })).toBe("");
});
