import { HumanMessage } from "@langchain/core/messages";
import { afterAll, expect, test } from "vitest";
import { z } from "zod";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { double, hostedModel, streamed } from "./hosted-model.ts";

const server = await startScriptedOpenAi();
afterAll(() => server.stop());
const choice = { name: "openai:scripted", baseUrl: server.url };

const heading = (fields: object, args: unknown = "") => ({ ...fields, function: { name: "double", arguments: args } });
const more = (fields: object, args: string) => ({ ...fields, function: { arguments: args } });
const inPieces = (first: object, second: object, rest: object) =>
  [
    [heading(first), more(rest, '{"n":'), more(rest, "1}")],
    [heading(second), more(rest, '{"n":'), more(rest, "2}")],
  ].flat();
const [a, b] = [
  { index: 0, id: "a" },
  { index: 0, id: "b" },
];

test.each([
  ["all with index 0", inPieces(a, b, { index: 0 })],
  ["with no index", inPieces({ id: "a" }, { id: "b" }, {})],
  ["with one id and one index", inPieces(a, a, { index: 0 })],
  ["with no id and no index", inPieces({}, {}, {})],
  ["with null and empty fields", inPieces({ id: "", index: null }, { id: null }, { id: "" })],
  ["whole, under one id", [heading(a, '{"n":1}'), heading(a, '{"n":2}')]],
  ["with objects for arguments", [heading(a, { n: 1 }), heading(b, { n: 2 })]],
  [
    "interleaved by index",
    [heading(a), heading({ index: 1 }, '{"n":'), more({ index: 0 }, '{"n":1}'), more({ index: 1 }, "2}")],
  ],
  ["interleaved by id", [heading(a, '{"n":'), heading(b, '{"n":'), more(a, "1}"), more(b, "2}")]],
  [
    "with the heading on every fragment",
    [heading(a, '{"n":'), heading(a, "1}"), heading(a), heading(b, '{"n":2}'), heading(b)],
  ],
  [
    "with a new id on every fragment",
    [heading(a), more({ id: "x" }, '{"n":1}'), heading(b), more({ id: "y" }, '{"n":2}')],
  ],
])("two calls streamed %s stay two calls with their own ids", async (_, fragments) => {
  server.script([{ deltas: fragments.map((fragment) => ({ tool_calls: [fragment] })) }]);
  const { reply } = await streamed(hostedModel({ model: choice }).withTools, "Double 1 and 2");
  expect(reply.invalid_tool_calls).toEqual([]);
  expect(reply.tool_calls).toMatchObject(
    [1, 2].map((n) => ({ name: "double", args: { n }, id: expect.stringMatching(/./) })),
  );
  expect(reply.tool_calls[0].id).not.toBe(reply.tool_calls[1].id);
});

test("an id from an earlier turn is replaced", async () => {
  server.script(() => ({ calls: [{ id: "call_0", name: "double", arguments: { n: 1 } }] }));
  const { withTools } = hostedModel({ model: choice });
  const first = await withTools.invoke("Go");
  const second = await withTools.invoke([new HumanMessage("Go"), first, await double.invoke(first.tool_calls[0])]);
  expect(first.tool_calls[0].id).toBe("call_0");
  expect(second.tool_calls[0].id).toMatch(/^[a-z0-9]{9}$/);
});

test.each(["reasoning_content", "reasoning"])(
  "reasoning in %s is one thought, and goes back in that field",
  async (field) => {
    const deltas = [{ [field]: "Use " }, { [field]: "the tool." }, { tool_calls: [heading(a, '{"n":1}')] }];
    server.script([{ deltas }, "2"]);
    const { withTools, thoughts } = hostedModel({ model: choice });
    const { reply } = await streamed(withTools, "Go");
    expect(reply.text).toBe("");
    expect(thoughts).toEqual(["Use the tool."]);

    await withTools.invoke([new HumanMessage("Go"), reply, await double.invoke(reply.tool_calls[0])]);
    const { role, content: _content, tool_calls: _calls, ...rest } = server.requests[1].body.messages[2];
    expect([role, rest]).toEqual(["assistant", { [field]: "Use the tool." }]);
  },
);

test("a server that will not stream is read all the same", async () => {
  server.script([{ whole: true, text: "On it", calls: [1, 2].map((n) => ({ name: "double", arguments: { n } })) }]);
  const { withTools, replies } = hostedModel({ model: choice });
  expect(await withTools.invoke("Go")).toMatchObject({
    content: "On it",
    tool_calls: [{ args: { n: 1 } }, { args: { n: 2 } }],
  });
  expect(replies).toMatchObject([{ inputTokens: 11, outputTokens: 7 }]);
});

test("a request carries the agent's settings, and asks for token counts", async () => {
  server.script(["Hi"]);
  const { model } = hostedModel({ model: { ...choice, temperature: 0.2, maxTokens: 50 } });
  await model.bindTools([double], { tool_choice: { type: "tool", name: "double" } }).invoke("Go", { stop: ["END"] });
  expect(server.requests[0].body).toMatchObject({
    model: "scripted",
    temperature: 0.2,
    max_tokens: 50,
    stop: ["END"],
    tool_choice: { type: "function", function: { name: "double" } },
    stream_options: { include_usage: true },
  });
});

test("an integer is shown with its own bounds, and not with those of every integer", async () => {
  const schema = z.object({ id: z.int(), seats: z.int().min(1), rooms: z.int().min(1).max(9) });
  server.script(["Saved."]);
  await hostedModel({ model: choice }).model.bindTools!([{ name: "save", schema }]).invoke("Save it");
  expect(server.requests[0].body.tools[0].function.parameters.properties).toEqual({
    id: { type: "integer" },
    seats: { type: "integer", minimum: 1 },
    rooms: { type: "integer", minimum: 1, maximum: 9 },
  });
});

test("limits that a local server cannot compile into a grammar are sent in words", async () => {
  const schema = z.object({
    email: z.email(),
    phone: z.string().regex(/^\d+$/).describe("A number.").nullable(),
    notes: z.array(z.string().max(20_000)),
    pattern: z.string().max(40),
  });
  server.script(["Saved."]);
  await hostedModel({ model: choice }).model.bindTools!([{ name: "save", schema }]).invoke("Save it");
  expect(server.requests[0].body.tools[0].function.parameters.properties).toEqual({
    email: { type: "string", format: "email" },
    phone: { anyOf: [{ type: "string", description: "A number. Matches /^\\d+$/." }, { type: "null" }] },
    notes: { type: "array", items: { type: "string", description: "At most 20000 characters." } },
    pattern: { type: "string", maxLength: 40 },
  });
});
