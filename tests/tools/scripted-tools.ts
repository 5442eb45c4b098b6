import { randomUUID } from "node:crypto";
import { z } from "zod";
import { defineAgent, defineTool, type ToolContext } from "../../sdk/index.ts";
import type { Settings } from "../../shared/settings/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { notesConfig } from "../support/notes.ts";

export type Code = (context: ToolContext) => unknown;

export const insert = async ({ db, taskId }: ToolContext, text = "x") => {
  await db.query("insert into notes (task_id, text) values ($1, $2)", [taskId, text]);
};

/** A fleet whose tools run the code that each test gives them. */
export async function startScriptedFleet(settings: Partial<Settings> = {}) {
  const scripts = new Map<string, Code>();
  const scripted = (name: string, options: object) =>
    defineTool({
      name,
      description: name,
      kind: "write",
      input: z.object({ script: z.string() }),
      output: z.object({ value: z.string().default("ok"), more: z.unknown().optional() }),
      async run({ script }, context) {
        const value = await scripts.get(script)!(context);
        return typeof value === "bigint" ? { more: value } : { value: value as string };
      },
      ...options,
    });
  const tools = [
    scripted("write", {}),
    scripted("guarded_write", { approval: true }),
    scripted("hasty_write", { timeoutMs: 200 }),
    scripted("read", { kind: "read" }),
    scripted("hasty_read", { kind: "read", timeoutMs: 200 }),
    scripted("ruled_read", { kind: "read", approval: { when: ({ script }) => scripts.get(script)!(undefined!) } }),
    scripted("external", { kind: "external" }),
    scripted("idempotent", { kind: "external", idempotent: true }),
    scripted("hasty_external", { kind: "external", timeoutMs: 200 }),
    scripted("hasty_idempotent", { kind: "external", idempotent: true, timeoutMs: 200 }),
  ];
  const run = async (ctx) => {
    const tool = tools.find(({ name }) => name === ctx.data)!;
    return (await ctx.call(tool, { script: ctx.text })).value;
  };
  const description = "Calls the tool that its data names";
  const agents = [
    defineAgent({
      name: "caller",
      description,
      tools,
      run: (ctx) => run(ctx).catch((error) => `${error.code}: ${error.message}`),
    }),
    // It catches nothing, so a failed call costs it an attempt.
    defineAgent({ name: "careless", description, tools, attempts: 2, run }),
  ];
  const fleet = await startTestFleet({ agents, include: [notesConfig] }, { settings });

  function script(code: Code): string {
    const name = randomUUID();
    scripts.set(name, code);
    return name;
  }

  return {
    fleet,
    script,
    call: (tool: string, code: Code, wait = true, agent = "caller") =>
      fleet.client.submit({ agent, text: script(code), data: tool, wait }),
    /** By the plain route. */
    async callDirectly(this: void, name: string, scriptName: string, headers: Record<string, string> = {}) {
      const body = JSON.stringify({ name, arguments: { script: scriptName } });
      const response = await fetch(new URL("/tools/call", fleet.toolsUrl), { method: "POST", body, headers });
      return { status: response.status, retryAfter: response.headers.get("retry-after"), ...(await response.json()) };
    },
  };
}
