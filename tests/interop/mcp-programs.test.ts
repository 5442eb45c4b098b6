import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, inject, test } from "vitest";
import { commandFile } from "../../apps/launcher/role-process.ts";
import { bundledConfig } from "../../bundled/index.ts";
import { defineAgent, defineMcpServer } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, pendingApprovals } from "../support/notes.ts";
import { projectFolder } from "../support/processes.ts";
import { installed, runInstalled } from "./programs.ts";

// Over stdio only: on HTTP this server listens on every address, and cannot be told otherwise.
const everything = defineMcpServer({
  name: "everything",
  command: inject("interop").node,
  args: [installed("mcp-server-everything"), "stdio"],
});
const sum = everything.tool("get-sum", { approval: true });
const forecast = everything.tool("get-structured-content", { kind: "read" });
const tour = defineAgent({
  name: "tour",
  description: "Uses the example server",
  tools: [sum, forecast, everything.tool("get-tiny-image", { kind: "read" })],
  run: async (ctx) =>
    JSON.stringify([await ctx.call(forecast, { location: "Chicago" }), await ctx.call(sum, { a: 2, b: 3 })]),
});

let fleet: TestFleet;
beforeAll(async () => {
  fleet = await startTestFleet({ agents: [tour], include: [bundledConfig] });
});
afterAll(() => fleet.stop());

async function inspect(target: string[], ...args: string[]) {
  const { code, stdout, stderr } = await runInstalled("mcp-inspector", ["--cli", ...target, ...args]);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

describe("the MCP project's example server, mounted,", () => {
  test("serves an agent, behind an approval and the ledger", async () => {
    const { id } = await fleet.client.submit({ text: "Go", wait: true });
    const [approval] = await pendingApprovals(fleet.client, id);
    await fleet.client.approve(approval!.id, { arguments: { a: 20, b: 3 } });
    expect(JSON.parse((await ended(fleet.client, id)).text!)).toMatchObject([
      { temperature: expect.any(Number) },
      { content: [{ text: "The sum of 20 and 3 is 23." }] },
    ]);
    expect(await fleet.query("select tool from taskfleet.effects where task_id = $1", [id])).toEqual([
      { tool: "get-sum" },
    ]);
  });

  test("shows MCP clients the tools that were named and no others, and their images", async () => {
    const { tools } = await inspect([fleet.toolsUrl], "--method", "tools/list");
    expect(tools.filter(({ name }) => name.startsWith("get-"))).toMatchObject([
      { name: "get-sum", inputSchema: { required: ["a", "b"] }, annotations: { readOnlyHint: false } },
      { name: "get-structured-content", outputSchema: { required: expect.arrayContaining(["temperature"]) } },
      { name: "get-tiny-image" },
    ]);
    const { content } = await inspect([fleet.toolsUrl], "--method", "tools/call", "--tool-name", "get-tiny-image");
    expect(content).toContainEqual(expect.objectContaining({ type: "image", mimeType: "image/png" }));
  });
});

test.each(["HTTP", "stdio"])("the Inspector lists and calls the bundled tools over %s", async (transport) => {
  const { databaseUrl, redisUrl } = fleet.services;
  const env = { DATABASE_URL: databaseUrl, REDIS_URL: redisUrl };
  const taskfleet = { command: process.execPath, args: [commandFile, "tools", "--stdio"], env };
  const folder = await projectFolder({ "desktop.json": JSON.stringify({ mcpServers: { taskfleet } }) });
  const target =
    transport === "HTTP" ? [fleet.toolsUrl] : ["--config", join(folder, "desktop.json"), "--server", "taskfleet"];

  const { tools } = await inspect(target, "--method", "tools/list", "--strict");
  expect(tools.map(({ name }) => name)).toContain("get_customer");
  const call = ["--method", "tools/call", "--tool-name", "get_customer", "--tool-arg", "customer_id=1"];
  expect(JSON.stringify((await inspect(target, ...call)).structuredContent)).toContain("Alice Johnson");
});
