import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { InexactNumberError, parseExactJson, quoteInexactNumbers } from "../../sdk/client/index.ts";
import { officialClient, says, V1 } from "./a2a-rig.ts";
import { http, startRig, type Rig } from "./rig.ts";

const ID = "1234567890123456789";
const advice = (place: string) => `The number ${ID} at ${place} cannot be held exactly: send it as a string`;

describe("the reader", () => {
  it.for([
    "0.1",
    "1e21",
    "1.50",
    "-0",
    "0e999",
    "1E+308",
    "5e-324",
    "9007199254740992",
    "100000000000000000000000",
    "0.30000000000000004",
    "0.10000000000000001",
    "1.500000000000000000000",
    "3.6028797018963968E16",
    `"${ID}"`,
    `{"${ID}": "\\" ${ID}"}`,
    `["\\\\", "${ID}"]`,
  ])("takes %s", (text) => {
    expect(parseExactJson(text)).toEqual(JSON.parse(text));
    expect(quoteInexactNumbers(text)).toBe(text);
  });

  it.for([
    ID,
    `-${ID}`,
    `${ID}.0`,
    "1.234567890123456789e18",
    "9007199254740993",
    "18446744073709551616",
    "36028797018963968",
    "1e999",
    "-1e999",
    "1e-999",
    "1.123456789012345678",
    "900719925474099.31",
  ])("refuses %s, or keeps its digits", (text) => {
    expect(() => parseExactJson(text)).toThrow(InexactNumberError);
    expect(JSON.parse(quoteInexactNumbers(`[1, ${text}, ${text}]`))).toEqual([1, text, text]);
  });

  it("takes whatever JavaScript writes", () => {
    const doubles = new Float64Array(crypto.getRandomValues(new Uint8Array(64_000)).buffer);
    const numbers = [...doubles.filter(Number.isFinite), ...doubles.map(() => Math.random() * 1e21)];
    expect(parseExactJson(JSON.stringify(numbers))).toEqual(numbers);
  });

  it("names the place", () => {
    const text = `{"a": [1, {"x": 2}], "b\\u00e9": [[], "],", {"c": "d", "e": ${ID}}]}`;
    expect(() => parseExactJson(text)).toThrow(advice("bé.2.e"));
  });

  it("reads megabytes of escapes, zeros and brackets", () => {
    const size = 2_000_000;
    for (const text of [
      `["${'\\"'.repeat(size)}", ${ID}]`,
      `0.1${"0".repeat(size)}1`,
      `[${"[],".repeat(size)}${ID}]`,
    ]) {
      expect(() => parseExactJson(text)).toThrow(/^.{1,300}$/);
    }
  });
});

describe("the gateway", () => {
  let rig: Rig;
  beforeAll(async () => void (rig = await startRig({ grpcPort: 0 })));
  afterAll(() => rig.stop());
  const withId = (body: object) => JSON.stringify(body).replace('"ID"', ID);

  it("refuses a request, an answer and a decision", async () => {
    const run = await rig.claim((await rig.a.client.submit({ agent: "clerk", text: "Refund" })).id);
    await run.needApproval(5);
    const [approval] = (await rig.a.client.approvals({ taskId: run.id })).items;
    for (const [path, body, place] of [
      ["/api/tasks", { text: "Find", data: { order: "ID" } }, "data.order"],
      ["/api/tasks", { text: "Find", metadata: { user: "ID" } }, "metadata.user"],
      [`/api/tasks/${run.id}/messages`, { text: "This", data: ["ID"] }, "data.0"],
      [`/api/approvals/${approval!.id}`, { decision: "approve", arguments: { cents: "ID" } }, "arguments.cents"],
    ] as const) {
      expect(await http(rig.a.url + path, withId(body))).toMatchObject({
        status: 400,
        body: { error: { code: "invalid_request", message: advice(place) } },
      });
    }
  });

  it("refuses A2A's JSON, under the id of the request", async () => {
    const params = says("", { parts: [{ data: { order: "ID" } }] }, { returnImmediately: true });
    const url = `${rig.a.url}/a2a/clerk`;
    expect((await http(url, withId({ jsonrpc: "2.0", id: 7, method: "SendMessage", params }), V1)).body).toMatchObject({
      id: 7,
      error: { code: -32602, message: advice("params.message.parts.0.data.order") },
    });
    expect(await http(`${url}/message:send`, withId(params), V1)).toMatchObject({
      status: 400,
      body: { error: { message: advice("message.parts.0.data.order") } },
    });
  });

  it("refuses over gRPC a number that the client may have rounded, or that JSON cannot hold", async () => {
    const client = await officialClient(rig.a.url, "clerk", "GRPC");
    const send = (order: number) =>
      client.send(says("", { parts: [{ data: { order } }] }, { returnImmediately: true }));
    for (const order of [Number(ID), Infinity, NaN]) await expect(send(order)).rejects.toThrow(/order.*as a string/);
    for (const order of [Number.MAX_SAFE_INTEGER, 6.02214076e23, 0.1]) await send(order);
  });
});
