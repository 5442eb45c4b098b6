import crypto from "node:crypto";
import { fingerprint } from "../db/index.ts";
import { CACHE_SIZE, contentCache } from "./cache.ts";
import { mapStrings } from "./references.ts";

const WORTH_CACHING_LENGTH = 64 * 1024;
const SAMPLES = 64;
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
  const sample = Array.from({ length: SAMPLES }, (_, place) => text.charAt((text.length * place) / SAMPLES));
  const key = `${text.length}/${sample.join("")}`;
  const known = digests.get(key);
  if (known?.text === text) return known.digest;
  const digest = sha256(text);
  digests.set(key, { text, digest });
  return digest;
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
