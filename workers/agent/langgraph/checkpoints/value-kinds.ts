import { Document } from "@langchain/core/documents";
import * as messages from "@langchain/core/messages";
import * as promptValues from "@langchain/core/prompt_values";
import * as prompts from "@langchain/core/prompts";
import { Command, Overwrite, Send } from "@langchain/langgraph";
import { DeltaSnapshot } from "@langchain/langgraph-checkpoint";
import { z } from "zod";
import { CLASS_MARK } from "../../../../shared/checkpoints/index.ts";

// The classes whose instances can be brought back from a checkpoint. LangChain's are known by their names, because an
// app may load another copy of its packages than the fleet does.

/** A built-in class whose instances hold no other values. */
interface Atom {
  name: string;
  prototype: unknown;
  toJson(value: object): unknown;
  fromJson(json: unknown): object;
}

function atom<Value extends object, Json>(
  type: { name: string; prototype: Value },
  schema: z.ZodType<Json>,
  toJson: (value: Value) => Json,
  fromJson: (json: Json) => object,
): Atom {
  return { name: type.name, prototype: type.prototype, toJson, fromJson: (json) => fromJson(schema.parse(json)) };
}

const Text = z.string();
const base64Of = ({ buffer, byteOffset, byteLength }: ArrayBufferView): string =>
  Buffer.from(buffer, byteOffset, byteLength).toString("base64");
/** A copy, since a small `Buffer` is a part of a pool. */
const bytesOf = (base64: string): ArrayBuffer => new Uint8Array(Buffer.from(base64, "base64")).buffer;

const VIEWS: { name: string; prototype: ArrayBufferView; new (bytes: ArrayBuffer): object }[] = [
  Int8Array,
  Uint8Array,
  Uint8ClampedArray,
  Int16Array,
  Uint16Array,
  Int32Array,
  Uint32Array,
  Float32Array,
  Float64Array,
  BigInt64Array,
  BigUint64Array,
  DataView,
];

const ATOMS = [
  atom(
    Date,
    Text.nullable(),
    (date) => (Number.isNaN(date.getTime()) ? null : date.toISOString()),
    (text) => new Date(text ?? NaN),
  ),
  atom(
    RegExp,
    z.object({ source: Text, flags: Text, lastIndex: z.number() }),
    ({ source, flags, lastIndex }: RegExp) => ({ source, flags, lastIndex }),
    ({ source, flags, lastIndex }) => Object.assign(new RegExp(source, flags), { lastIndex }),
  ),
  atom(URL, Text, String, (text) => new URL(text)),
  atom(URLSearchParams, Text, String, (text) => new URLSearchParams(text)),
  atom(
    Headers,
    z.array(z.tuple([Text, Text])),
    (headers: Headers) => [...headers],
    (pairs) => new Headers(pairs),
  ),
  atom(
    DOMException,
    z.object({ name: Text, message: Text, stack: Text.optional() }),
    ({ name, message, stack }: DOMException) => ({ name, message, stack }),
    ({ name, message, stack }) => Object.assign(new DOMException(message, name), { stack }),
  ),
  atom(ArrayBuffer, Text, (bytes: ArrayBuffer) => base64Of(new Uint8Array(bytes)), bytesOf),
  atom(Buffer, Text, base64Of, (text) => Buffer.from(text, "base64")),
  ...VIEWS.map((View) => atom(View, Text, base64Of, (text) => new View(bytesOf(text)))),
];

export const atomByPrototype = new Map(ATOMS.map((each) => [each.prototype, each]));
export const atomByName = new Map(ATOMS.map((each) => [each.name, each]));

/** A constructor would rework what it is given, so a message is made as a copy of one of these, and then gets its fields. */
export const blankMessages = new Map(
  [
    new messages.AIMessage(""),
    new messages.AIMessageChunk(""),
    new messages.HumanMessage(""),
    new messages.HumanMessageChunk(""),
    new messages.SystemMessage(""),
    new messages.SystemMessageChunk(""),
    new messages.ToolMessage("", ""),
    new messages.ToolMessageChunk({ content: "", tool_call_id: "" }),
    new messages.ChatMessage("", ""),
    new messages.ChatMessageChunk("", ""),
    new messages.FunctionMessage({ content: "", name: "" }),
    new messages.FunctionMessageChunk({ content: "" }),
    new messages.RemoveMessage({ id: "" }),
  ].map((message): [string, messages.BaseMessage] => [message.lc_id.at(-1) ?? "", emptied(message)]),
);

/** Its copies must share nothing that a node might change. */
function emptied(message: messages.BaseMessage): messages.BaseMessage {
  for (const name of Object.keys(message)) {
    if (name !== "type" && !name.startsWith("lc_")) Reflect.set(message, name, undefined);
  }
  return message;
}

/** The other classes of LangChain and LangGraph that are no more than their fields. */
export const libraryPrototypes = new Map(
  Object.entries({ ...prompts, ...promptValues, Document, Command, Overwrite, Send, DeltaSnapshot }).flatMap(
    ([name, type]: [string, unknown]) => {
      const prototype: unknown = typeof type === "function" && type.prototype;
      return typeof prototype === "object" && prototype !== null ? [[name, prototype] as const] : [];
    },
  ),
);

/** The name under which `libraryPrototypes` has a value's class. A class of the user's own may be called the same. */
export function libraryClassOf(value: object, prototype: object): string | undefined {
  const name = classNameOf(prototype);
  const id: unknown = Reflect.get(value, "lc_id");
  const isLibrarys =
    Reflect.get(value, CLASS_MARK) === name ||
    (Array.isArray(id) && id[0] === "langchain_core") ||
    (name === "Document" && "pageContent" in value && isBare(prototype));
  return isLibrarys && libraryPrototypes.has(name) ? name : undefined;
}

function isBare(prototype: object): boolean {
  return Reflect.getPrototypeOf(prototype) === Object.prototype && Reflect.ownKeys(prototype).length === 1;
}

/** Empty if the prototype is not that of a class with a name. */
export function classNameOf(prototype: object): string {
  return Object.hasOwn(prototype, "constructor") ? prototype.constructor.name : "";
}
