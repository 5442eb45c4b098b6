import type { SerializerProtocol } from "@langchain/langgraph-checkpoint";
import { fromHex, IN_PIECES, textOf, toHex, type Serialized } from "../../../../shared/checkpoints/index.ts";
import type { Queryable } from "../../../../shared/db/index.ts";
import { isPlainJson, joinValues } from "../../../../shared/large-values/index.ts";
import { checkBytes, LIMITS } from "../../limits.ts";
import { fromStateJson, toStateJson } from "./state-json.ts";

// The values of a graph's channels, and the updates to them, as their rows hold them.

export type Read = <Result>(query: (db: Queryable) => Promise<Result>) => Promise<Result>;

/** A value that has been read, and is not yet a graph's own. It never changes, so it may be shared. */
export type Content = { json: unknown } | { bytes: Uint8Array };

/** `cut` gives the text to store for a value's JSON. */
export async function serialize(
  serde: SerializerProtocol,
  channel: string,
  value: unknown,
  cut: (json: unknown) => string,
): Promise<Serialized> {
  if (value instanceof Uint8Array) {
    checkBytes(LIMITS.channel, value.length);
    return { channel, type: "bytes", value: toHex(value) };
  }
  const text = cut(await toStateJson(serde, value));
  return { channel, type: isPlainJson(text) ? "json" : IN_PIECES, value: toHex(Buffer.from(text)) };
}

export async function readContents(read: Read, stored: Serialized[]): Promise<Content[]> {
  const texts = stored.flatMap(({ type, value }) => (type === IN_PIECES ? textOf(value) : []));
  const joined = (texts.length > 0 ? await read((db) => joinValues(db, texts)) : []).values();
  return stored.map(({ type, value }): Content => {
    if (type === "bytes") return { bytes: fromHex(value) };
    return { json: type === IN_PIECES ? joined.next().value : JSON.parse(textOf(value)) };
  });
}

export function revive(serde: SerializerProtocol, contents: Content[]): Promise<unknown[]> {
  return Promise.all(
    contents.map(async (each) => ("json" in each ? fromStateJson(serde, each.json) : each.bytes.slice())),
  );
}

export async function deserialize(serde: SerializerProtocol, read: Read, stored: Serialized[]): Promise<unknown[]> {
  return revive(serde, await readContents(read, stored));
}
