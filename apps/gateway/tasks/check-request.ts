import type { FileContent, Message, Metadata } from "../../../sdk/client/schemas.ts";
import { Refusal } from "../../../shared/errors.ts";
import { isTimezone } from "../../../shared/settings/index.ts";
import { MAX_BODY_BYTES, refuseSize } from "../http/body.ts";

// What a caller's message and metadata must be, on every binding.

const MIB = 1024 * 1024;
const MAX_FILES = 32;
const MAX_FILE_BYTES = 25 * MIB;
/** Metadata is read for each run and each tool call of its tree, and each of its keys is indexed. */
const MAX_METADATA_BYTES = 256 * 1024;
const MAX_METADATA_KEYS = 1_000;

export function checkMessage(message: Message): void {
  const { text, data, files = [] } = message;
  if (text.trim() === "" && data == null && files.length === 0) {
    throw invalid(data === null ? "The data is null, which counts as none, and there is no text" : "The text is empty");
  }
  if (files.length > MAX_FILES) throw invalid(`A message may have ${MAX_FILES} files`);
  if (files.some(({ bytes, url }) => (bytes === undefined) === (url === undefined))) {
    throw invalid('A file needs either "bytes" or "url"');
  }
  if (files.reduce((sum, file) => sum + sizeOf(file), 0) > MAX_FILE_BYTES) {
    refuseSize(`A message's files may have ${MAX_FILE_BYTES / MIB} MiB together`);
  }
  if (bytesOf({ ...message, files: files.map(({ name, mediaType }) => [name, mediaType]) }) > MAX_BODY_BYTES) {
    refuseSize(`A message may have ${MAX_BODY_BYTES / MIB} MiB, apart from its files`);
  }
}

export function checkMetadata(metadata: Metadata): void {
  if (Object.keys(metadata).length > MAX_METADATA_KEYS) refuseSize(`Metadata may have ${MAX_METADATA_KEYS} keys`);
  if (bytesOf(metadata) > MAX_METADATA_BYTES) {
    refuseSize(`Metadata may have ${MAX_METADATA_BYTES / 1024} KiB: send anything larger as data or as a file`);
  }
  const { timezone } = metadata;
  if (timezone == null || (typeof timezone === "string" && isTimezone(timezone))) return;
  throw invalid(`metadata.timezone: ${JSON.stringify(timezone)} is not a time zone, such as "Europe/Paris"`);
}

/** A `url` may be a `data:` URL, and so counts as base64 does. */
function sizeOf({ bytes, url }: FileContent): number {
  return Buffer.byteLength(bytes ?? url ?? "", "base64");
}

function bytesOf(value: object): number {
  return Buffer.byteLength(JSON.stringify(value));
}

function invalid(message: string): Refusal {
  return new Refusal("invalid_request", message);
}
