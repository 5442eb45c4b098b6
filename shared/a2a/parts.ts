import type * as A2A from "@a2a-js/sdk";
import { z } from "zod";
import type { Artifact, FileContent, Message } from "../../sdk/client/schemas.ts";

// A2A's parts, to and from the fleet's text, data and files.

const Content = z.discriminatedUnion(
  "$case",
  [
    z.object({ $case: z.enum(["text", "url"]), value: z.string() }),
    z.object({ $case: z.literal("raw"), value: z.instanceof(Uint8Array) }),
    z.object({ $case: z.literal("data"), value: z.unknown() }),
  ],
  "A part needs one of text, raw, url and data",
);

export const Part = z.object({ content: Content, filename: z.string(), mediaType: z.string() });

/** Several texts are joined by line breaks, and several data parts make an array. */
export function fromParts(parts: z.infer<typeof Part>[]): Message {
  const texts: string[] = [];
  const data: unknown[] = [];
  const files: FileContent[] = [];
  for (const { content, filename, mediaType } of parts) {
    const file = { name: filename || undefined, mediaType: mediaType || undefined };
    if (content.$case === "data") data.push(content.value);
    else if (content.$case === "raw") files.push({ ...file, bytes: Buffer.from(content.value).toString("base64") });
    else if (content.$case === "url") files.push({ ...file, url: content.value });
    else texts.push(content.value);
  }
  return { text: texts.join("\n"), data: data.length > 1 ? data : data[0], files: files[0] && files };
}

/** Never empty, because A2A wants at least one part. */
export function toParts({ text = "", data, files = [] }: Partial<Message>): A2A.Part[] {
  const others = files.map(filePart);
  if (data != null) others.unshift(part({ $case: "data", value: data }, "application/json"));
  return text === "" && others.length > 0 ? others : [part({ $case: "text", value: text }), ...others];
}

export function artifactParts({ text, data, file }: Artifact): A2A.Part[] {
  return toParts({ text, data, files: file && [file] });
}

function filePart({ name, mediaType, bytes, url }: FileContent): A2A.Part {
  if (url !== undefined) return part({ $case: "url", value: url }, mediaType, name);
  const raw = part({ $case: "raw", value: Buffer.from(bytes ?? "", "base64") }, mediaType, name);
  // A list leaves out the bytes, which must not be taken for an empty file.
  return bytes === undefined ? { ...raw, metadata: { bytesLeftOut: true } } : raw;
}

function part(content: A2A.Part["content"], mediaType = "", filename = ""): A2A.Part {
  return { content, mediaType, filename, metadata: undefined };
}
