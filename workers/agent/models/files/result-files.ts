import { z } from "zod";
import { Base64, type FileContent } from "../../../../sdk/client/schemas.ts";

const IN_PLACE_OF_BYTES = "(attached)";
/** A listing may give a size under this name, and Postgres gives a large number as a string. */
const Bytes = Base64.regex(/\D|^$/);

/** The fleet's own shape of a file, MCP's image and audio blocks, and MCP's embedded resource. */
const HeldFile = z.union([
  z
    .object({ name: z.string().optional(), mediaType: z.string(), bytes: Bytes })
    .transform((file) => ({ file, field: "bytes" })),
  z.object({ name: z.string().regex(/\.\w+$/), bytes: Bytes.min(16) }).transform((file) => ({ file, field: "bytes" })),
  z
    .object({ name: z.string().optional(), url: z.string().regex(/^data:[^,]*;base64,/i) })
    .transform((file) => ({ file, field: "url" })),
  z
    .object({ type: z.enum(["image", "audio"]), mimeType: z.string(), data: z.string() })
    .transform(({ mimeType, data }) => ({ file: { mediaType: mimeType, bytes: data }, field: "data" })),
  z
    .object({ uri: z.string(), mimeType: z.string().optional(), blob: z.string() })
    .transform(({ uri, mimeType, blob }) => ({ file: { name: uri, mediaType: mimeType, bytes: blob }, field: "blob" })),
]);
const FIELDS = ["bytes", "url", "data", "blob"];

/** A tool's result as JSON, and the files that it holds at any depth, whose base64 a model could not read. A link stays a link. */
export function splitResult(output: unknown): { json: string; files: FileContent[] } {
  const files: FileContent[] = [];
  const json = JSON.stringify(output, (_key, value: unknown) => {
    if (typeof value !== "object" || value === null || !FIELDS.some((field) => field in value)) return value;
    const held = HeldFile.safeParse(value).data;
    if (!held) return value;
    files.push(held.file);
    return { ...value, [held.field]: IN_PLACE_OF_BYTES };
  });
  return { json, files };
}
