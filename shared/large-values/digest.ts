import crypto from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { fingerprint } from "../db/index.ts";
import { CACHE_SIZE, contentCache } from "./cache.ts";
import { mapStrings } from "./references.ts";

const WORTH_CACHING_LENGTH = 64 * 1024;
const SAMPLES = 64;
const SLICE_LENGTH = 512 * 1024;
/** No request to 0.1.0 had a longer string, even from gRPC's raw bytes, so the fingerprints that it stored stay the same. */
const LONGEST_IN_FINGERPRINT = 6 * 1024 * 1024;

/** A Map tells long keys apart only by comparing them whole, so these are found by a sample. */
const digests = contentCache<{ text: string; digest: string }>({
  maxSize: CACHE_SIZE,
  sizeCalculation: ({ text }) => text.length,
});

/** A file is in each row, checkpoint and prompt of its conversation, and is digested only once for all of them. */
export function digestOf(text: string): string {
  if (text.length < WORTH_CACHING_LENGTH) return sha256(text);
  return cachedDigest(text) ?? cache(text, sha256(text));
}

/** Digests a large file a slice at a time, so that `digestOf` need not stop the process for it. */
export async function digestAhead(text: string): Promise<void> {
  if (text.length < SLICE_LENGTH * 4 || cachedDigest(text) !== undefined) return;
  // A slice could end inside a character, unless each is one byte.
  if (Buffer.byteLength(text) !== text.length) return;
  const hash = crypto.createHash("sha256");
  for (let at = 0; at < text.length; at += SLICE_LENGTH) {
    await setImmediate();
    hash.update(text.slice(at, at + SLICE_LENGTH));
  }
  cache(text, hash.digest("base64url"));
}

function cachedDigest(text: string): string | undefined {
  const known = digests.get(sampleOf(text));
  return known?.text === text ? known.digest : undefined;
}

function cache(text: string, digest: string): string {
  digests.set(sampleOf(text), { text, digest });
  return digest;
}

function sampleOf(text: string): string {
  const sample = Array.from({ length: SAMPLES }, (_, place) => text.charAt((text.length * place) / SAMPLES));
  return `${text.length}/${sample.join("")}`;
}

/** A fingerprint that does not go through a large file once more. */
export function fingerprintWithFiles(value: unknown): string {
  return fingerprint(mapStrings(value, (text) => (text.length > LONGEST_IN_FINGERPRINT ? digestOf(text) : text)));
}

export function idOf(text: string, { tenant, contextId }: { tenant: string; contextId: string }): string {
  return sha256(JSON.stringify([tenant, contextId, digestOf(text)]));
}

function sha256(text: string): string {
  return crypto.hash("sha256", text, "base64url");
}
