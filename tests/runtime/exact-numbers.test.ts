import { Command } from "commander";
import { afterAll, expect, it } from "vitest";
import { z } from "zod";
import { addClientCommands } from "../../apps/cli/client/index.ts";
import { httpRequest } from "../../bundled/analyst/tools/http-request.ts";
import { defineAgent, defineRemoteAgent, defineTool } from "../../sdk/index.ts";
import { exactReply } from "../../shared/outbound/index.ts";
import { startLocalServer } from "../analyst/local-server.ts";
import { remoteAgent } from "../peers/remote-agent.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

const ID = "1234567890123456789";
const JSON_TYPE = { "content-type": "application/json" };
const remote = remoteAgent();
const [model, site] = await Promise.all([
  startScriptedOpenAi(),
  startLocalServer((_, response) => response.writeHead(200, JSON_TYPE).end(`{"id": ${ID}}`)),
  remote.start(),
]);
const tool = (name: string, id: z.ZodType) =>
  defineTool({
    name,
    description: name,
    kind: "read",
    input: z.object({ id }),
    output: z.object({ id }),
    run: (it) => it,
  });
const fleet = await startTestFleet(
  {
    agents: [
      defineAgent({
        name: "clerk",
        description: "Finds orders",
        instructions: "Find it.",
        model: { name: "openai:scripted", baseUrl: model.url, apiKey: "key" },
        tools: [tool("by_text", z.string()), tool("by_number", z.number()), httpRequest],
      }),
      defineRemoteAgent({ name: "partner", card: remote.url, headers: { "X-Key": "secret" } }),
    ],
  },
  { settings: { allowHosts: [{ range: "127.0.0.1/32", port: site.port }] } },
);
afterAll(async () => {
  await fleet.stop();
  site.stop();
  await Promise.all([model.stop(), remote.stop()]);
});

async function resultOf(name: string, args: string) {
  model.script([{ calls: [{ name, arguments: args }] }, "Done."]);
  await fleet.client.submit({ agent: "clerk", text: "Find it", wait: true });
  return model.requests[1]!.results[0];
}

it("gives a tool every digit that the model wrote, and does not run one that would round them", async () => {
  expect(await resultOf("by_text", `{"id": ${ID}}`)).toContain(`"${ID}"`);
  expect(await resultOf("by_number", `{"id": ${ID}}`)).toContain("Invalid arguments");
});

it("keeps every digit of an API's reply", async () => {
  expect(await resultOf("http_request_tool", JSON.stringify({ url: site.url }))).toContain(`"${ID}"`);
});

it("keeps every digit of a remote agent's reply", async () => {
  const message = `{"messageId": "m", "role": "ROLE_AGENT", "parts": [{"data": {"id": ${ID}}}]}`;
  remote.intercept = () =>
    new Response(`{"jsonrpc": "2.0", "id": 1, "result": {"message": ${message}}}`, { headers: JSON_TYPE });
  const task = await fleet.client.submit({ agent: "partner", text: "Find it", wait: true });
  expect(JSON.stringify(task)).toContain(ID);
});

it("keeps every digit of a stream, wherever the network cuts it", async () => {
  const events = (id: string) => `: a "comment\r\ndata: {"é": "${ID}",\ndata: "id": ${id}}\n\ndata: [${id}]`;
  const bytes = Array.from(Buffer.from(events(ID)), (byte) => Uint8Array.of(byte));
  expect(await exactReply(new Response(ReadableStream.from(bytes))).text()).toBe(events(`"${ID}"`));
});

it.for([
  ["ask", "hi", "--metadata"],
  ["approvals", "approve", "1", "--arguments"],
  ["approvals", "approve", "1", "--result"],
])("refuses a long number on the command line: %j", async (words) => {
  const program = new Command().exitOverride().configureOutput({ writeErr: () => {} });
  addClientCommands(program);
  const parsing = program.parseAsync([...words, `{"id": ${ID}}`], { from: "user" });
  await expect(parsing).rejects.toThrow(`${ID} at id cannot be held exactly: send it as a string`);
});
