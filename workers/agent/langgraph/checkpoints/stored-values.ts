import { TaskError } from "../../../../sdk/index.ts";
import {
  fromHex,
  IN_PIECES,
  INTERRUPT_CHANNEL,
  PREVIOUS_CHANNEL,
  RESULT_CHANNEL,
  RETURN_CHANNEL,
  SENDS_CHANNEL,
  START_CHANNEL,
  textOf,
  toHex,
  type Serialized,
} from "../../../../shared/checkpoints/index.ts";
import type { Queryable } from "../../../../shared/db/index.ts";
import { isPlainJson, joinValues } from "../../../../shared/large-values/index.ts";
import { checkBytes, LIMITS } from "../../limits.ts";
import { fromJson } from "./from-json.ts";
import { checkChannelSize, toJson, Unstorable } from "./to-json.ts";

// The values of a graph's channels, and the updates to them, as their rows hold them.

export type Read = <Result>(query: (db: Queryable) => Promise<Result>) => Promise<Result>;

/** A value that has been read, and is not yet a graph's own. It never changes, so it may be shared. */
export type Content = { json: unknown } | { bytes: Uint8Array };

/** What LangGraph's own channels are to a graph's author: the subject of a sentence, and the start of a path. */
const SUBJECTS = new Map([
  [START_CHANNEL, ["The input of a graph or a subgraph", "input"]],
  [SENDS_CHANNEL, ["A Send", "send"]],
  [RETURN_CHANNEL, ["The result of a task()", "result"]],
  [RESULT_CHANNEL, ["The result of an entrypoint", "result"]],
  [PREVIOUS_CHANNEL, ["What an entrypoint saves", "save"]],
]);
const MAX_PATH_LENGTH = 300;

/** `cut` gives the text to store for a value's JSON. It throws a `TaskError` for a value that cannot be stored. */
export function serialize(channel: string, value: unknown, cut: (json: unknown) => string): Serialized {
  if (value instanceof Uint8Array && Reflect.getPrototypeOf(value) === Uint8Array.prototype) {
    checkBytes(LIMITS.channel, value.length);
    return { channel, type: "bytes", value: toHex(value) };
  }
  const json = jsonIn(channel, value);
  checkChannelSize(json);
  const text = cut(json);
  return { channel, type: isPlainJson(text) ? "json" : IN_PIECES, value: toHex(Buffer.from(text)) };
}

function jsonIn(channel: string, value: unknown): unknown {
  try {
    // What an interrupt shows is never given back to the graph.
    return toJson(value, { lenient: channel === INTERRUPT_CHANNEL });
  } catch (error) {
    if (!(error instanceof Unstorable)) throw error;
    const [subject, start] = SUBJECTS.get(channel) ?? [`The channel "${channel}"`, channel];
    const whole = `${start}${error.path.join("")}`;
    const path = whole.length > MAX_PATH_LENGTH ? `${whole.slice(0, MAX_PATH_LENGTH).toWellFormed()}…` : whole;
    const message =
      `${subject} cannot be stored: ${path} is ${error.message}, and would not come back from a checkpoint as it is. ` +
      "Put plain data in its place, such as its text or its fields, or keep it in an UntrackedValue, which is not stored";
    throw new TaskError(message, { code: "unstorable_state" });
  }
}

export async function readContents(read: Read, stored: Serialized[]): Promise<Content[]> {
  const texts = stored.flatMap(({ type, value }) => (type === IN_PIECES ? textOf(value) : []));
  const joined = (texts.length > 0 ? await read((db) => joinValues(db, texts)) : []).values();
  return stored.map(({ type, value }): Content => {
    if (type === "bytes") return { bytes: fromHex(value) };
    return { json: type === IN_PIECES ? joined.next().value : JSON.parse(textOf(value)) };
  });
}

export function revive(contents: Content[]): Promise<unknown[]> {
  return Promise.all(contents.map(async (each) => ("json" in each ? fromJson(each.json) : each.bytes.slice())));
}

export async function deserialize(read: Read, stored: Serialized[]): Promise<unknown[]> {
  return revive(await readContents(read, stored));
}
