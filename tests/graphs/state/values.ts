import { Document } from "@langchain/core/documents";
import {
  AIMessage,
  AIMessageChunk,
  ChatMessage,
  ChatMessageChunk,
  FunctionMessage,
  FunctionMessageChunk,
  HumanMessage,
  HumanMessageChunk,
  RemoveMessage,
  SystemMessage,
  SystemMessageChunk,
  ToolMessage,
  ToolMessageChunk,
} from "@langchain/core/messages";
import { ChatPromptValue } from "@langchain/core/prompt_values";
import { inspect } from "node:util";
import { ToolError } from "../../../sdk/index.ts";

export class Money {
  readonly cents = 1999;
  toJSON() {
    return "19.99";
  }
}

/** Shows all of a value: its classes, the order of its keys, its holes and its cycles. */
export function portrait(value: unknown): string {
  const whole = { depth: null, maxArrayLength: null, maxStringLength: null, getters: true };
  return inspect(bare(value), whole);
}

/** A message prints only some of its fields, and `lc_kwargs` is its constructor's business. */
function bare(value: unknown): unknown {
  if (Array.isArray(value) && value.some((item) => item?.lc_kwargs)) return value.map(bare);
  if (typeof value !== "object" || value === null || !("lc_kwargs" in value)) return value;
  const fields = Object.entries(value).filter(([name]) => name !== "lc_kwargs");
  return [value.constructor.name, ...fields.map(([name, field]) => [name, bare(field)])];
}

function messages() {
  const call = { id: "c", name: "f", args: { lc: 1, when: new Date(5) } };
  const late = new AIMessage({ content: [{ type: "text", text: "Hi" }], tool_calls: [call] });
  Object.assign(late, { name: "named later", usage_metadata: { input_tokens: 1, output_tokens: 2, total_tokens: 3 } });
  const artifact = { rows: [new Document({ pageContent: "a" })], total: 2n };
  const failed = Object.assign(new ToolMessage({ content: "", tool_call_id: "c", artifact }), { status: "error" });
  return [
    late,
    failed,
    new AIMessage({ contentBlocks: [{ type: "reasoning", reasoning: "Hm" }], tool_calls: [{ ...call, args: {} }] }),
    new AIMessageChunk({ content: "", tool_call_chunks: [{ id: "c", name: "f", args: '{"a":1}', index: 0 }] }),
    new HumanMessage({ id: "1", content: "Hi", additional_kwargs: { __lc_escaped__: 1 } }),
    new HumanMessageChunk("H"),
    new SystemMessage("Be brief"),
    new SystemMessageChunk("B"),
    new ToolMessageChunk({ content: "t", tool_call_id: "c", status: "success" }),
    new ChatMessage("Hi", "critic"),
    new ChatMessageChunk("H", "critic"),
    new FunctionMessage({ content: "1", name: "f" }),
    new FunctionMessageChunk({ content: "1" }),
    new RemoveMessage({ id: "1" }),
  ];
}

function tangled() {
  const parent = { name: "parent", children: [] as object[], index: new Map<string, object>() };
  const child = { name: "child", parent };
  parent.children.push(child);
  parent.index.set("child", child);
  return parent;
}

const errors = [
  Object.assign(new RangeError("Too far", { cause: new Error("Why") }), { code: 7n }),
  new AggregateError([new TypeError("One")], "Several"),
  new ToolError("Refused", { code: "rejected" }),
  new DOMException("Too late", "TimeoutError"),
];

/** Each call makes them anew, except for the errors, whose stacks would differ. */
export const storable = (): Record<string, unknown> => ({
  dates: [new Date("2026-03-01T10:00:00.123Z"), new Date(NaN), new Date(-8.64e15)],
  numbers: [NaN, Infinity, -Infinity, -0, 0, 2n ** 80n, -1n],
  nothing: { missing: undefined, list: [undefined, null], holes: Object.assign([], { 2: 1, length: 5 }) },
  match: /(?<digit>\d)/.exec("a1"),
  collections: [new Map<unknown, unknown>([[{ id: 1n }, new Set([new Date(0), undefined])]]), new Set(), new Map()],
  web: [/a\/b/giu, new URL("https://example.com/a?b=1#c"), new URLSearchParams("a=1&a=2"), new Headers({ a: "1" })],
  errors,
  buffer: Buffer.from("bytes"),
  bytes: new Uint8Array([0, 255]),
  binary: [new Float32Array([1.5, NaN]).subarray(1), new BigInt64Array([-1n]), new ArrayBuffer(2), Buffer.alloc(9000)],
  texts: ["\0", "\ud800", "a\udc00", "\ufdd0", "😀\0\ud800".repeat(2000), { "\0\ud800": 1 }],
  order: { z: 1, a: 2, m: Object.fromEntries(Array.from({ length: 300 }, (_, n) => [`key ${300 - n}`, n])) },
  dictionary: Object.assign(Object.create(null), { constructor: 1 }),
  proto: JSON.parse('{"__proto__":{"admin":true},"inner":{"lc":1,"__proto__":null}}'),
  envelopes: [
    JSON.parse(JSON.stringify(new HumanMessage("Not a message"))),
    { lc: 1, type: "secret", id: ["HOME"] },
    { lc: 1, type: "constructor", id: ["nowhere"], kwargs: {} },
    { lc: 2, type: "undefined" },
    { $taskfleet: "bigint", value: "1" },
    { lg_name: "Send", node: "a", args: 1 },
    { toJSON: "text", "\ufdd0": ["x"] },
  ],
  symbols: { [Symbol.for("key")]: Symbol.for("value") },
  messages: messages(),
  documents: [new Document({ id: "d", pageContent: "text", metadata: { at: new Date(1) } })],
  prompt: new ChatPromptValue([new HumanMessage("Hi")]),
  tangled: tangled(),
});
