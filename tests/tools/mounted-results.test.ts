import { afterAll, expect, it } from "vitest";
import { defineMcpServer } from "../../sdk/index.ts";
import { startLocalServer } from "../analyst/local-server.ts";
import { startTestFleet } from "../support/fleet.ts";

const structured = (json: string) => `"result": {"content": [], "structuredContent": ${json}}`;
const said = (text: string) => `"result": {"isError": true, "content": [{"type": "text", "text": "${text}"}]}`;

/** What the server answers to each call, as text, so that it can be what no SDK would send. */
const answers = {
  "breaks its schema": structured('{"id": true}'),
  "has no structured content": '"result": {"content": []}',
  "is no result": '"result": {"content": 5}',
  "is too large": structured(`{"id": "${"x".repeat(2 ** 20)}"}`),
  "fails the server's own check": said("Output validation error: Invalid structured content for tool pay"),
  declined: said("The card was declined"),
  threw: '"error": {"code": -32603, "message": "socket hang up"}',
  long: structured('{"id": 1234567890123456789}'),
};
const outputSchema = { type: "object", properties: { id: { type: ["string", "number"] } }, required: ["id"] };
const calls: string[] = [];

const server = await startLocalServer();
server.handle(({ body }, response) => {
  const { id, method, params } = JSON.parse(body || "{}");
  const answer = (member: string) =>
    response
      .setHeader("content-type", "application/json")
      .end(`{"jsonrpc": "2.0", "id": ${JSON.stringify(id)}, ${member}}`);
  const result = (value: object) => answer(`"result": ${JSON.stringify(value)}`);
  if (id === undefined) response.writeHead(method ? 202 : 405).end();
  else if (method === "initialize") result({ ...params, capabilities: { tools: {} }, serverInfo: params.clientInfo });
  else if (method === "tools/list") result({ tools: [{ name: "pay", inputSchema: { type: "object" }, outputSchema }] });
  else if (method === "tools/call") answer(answers[(calls.push(params.arguments.how), params.arguments.how)]);
  else answer('"error": {"code": -32601, "message": "Method not found"}');
});
const bank = defineMcpServer({ name: "bank", url: server.url });
const fleet = await startTestFleet({
  tools: [bank.tool("pay"), bank.tool("pay", { name: "pay_once", idempotent: true })],
});
afterAll(() => fleet.stop().finally(() => server.stop()));

async function pay(name: string, how: string) {
  const request = { method: "POST", body: JSON.stringify({ name, arguments: { how } }) };
  const headers = { "Idempotency-Key": how.replaceAll(" ", "-") };
  return (await fetch(new URL("/tools/call", fleet.toolsUrl), { ...request, headers })).json();
}

it.each(Object.keys(answers).slice(0, 5))("takes a mounted call for done if its result %s", async (how) => {
  for (const _ of [1, 2]) {
    const { error } = await pay("pay_once", how);
    expect(error).toMatchObject({ code: "invalid_output", message: expect.stringContaining("took effect") });
  }
  expect(calls.filter((each) => each === how)).toHaveLength(1);
});

it("tells a server's refusal from an exception in it", async () => {
  expect((await pay("pay", "declined")).error).toEqual({ code: "tool_error", message: "The card was declined" });
  expect((await pay("pay", "threw")).error).toMatchObject({ code: "outcome_unknown" });
});

it("keeps the digits of a number that would be rounded", async () => {
  expect((await pay("pay", "long")).result).toEqual({ id: "1234567890123456789" });
});
