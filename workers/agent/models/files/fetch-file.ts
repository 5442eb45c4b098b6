import { LRUCache } from "lru-cache";
import { z } from "zod";
import { UnreadableFile } from "../../../../shared/documents/index.ts";
import { messageOf } from "../../../../shared/errors.ts";
import { createGuardedClient } from "../../../../shared/outbound/index.ts";
import type { AllowedHost } from "../../../../shared/settings/index.ts";

const MAX_MIB = 25;
const TIMEOUT_MS = 20_000;
const MAX_REDIRECTS = 5;
const CACHED_BYTES = 96 * 2 ** 20;

/** A file in base64, or why it could not be had. */
export const Download = z.union([
  z.object({ bytes: z.string(), mediaType: z.string().optional() }),
  z.object({ reason: z.string() }),
]);
export type Download = z.infer<typeof Download>;

/** `key` names the address within its conversation. Unless the file must be `fresh`, an earlier download will do. */
export type Downloader = (url: string, options: { key: string; fresh: boolean }) => Promise<Download>;

interface Fetched {
  bytes: Buffer;
  mediaType: string | undefined;
}

/** It keeps what each conversation's addresses gave, so that its later tasks need not fetch them again. */
export function createDownloader(allowed: AllowedHost[]): Downloader {
  const downloads = new LRUCache<string, Download>({
    maxSize: CACHED_BYTES,
    sizeCalculation: (got) => 1_000 + ("bytes" in got ? got.bytes.length : 0),
  });
  return async (url, { key, fresh }) => {
    const known = fresh ? undefined : downloads.get(key);
    if (known) return known;
    const got = await asDownload(fetchFile(url, allowed));
    downloads.set(key, got);
    return got;
  };
}

export function decodeDataUrl(url: string): Promise<Download> {
  return asDownload(fetchFile(url, []));
}

function asDownload(fetching: Promise<Fetched>): Promise<Download> {
  return fetching.then(
    ({ bytes, mediaType }) => ({ bytes: bytes.toString("base64"), mediaType }),
    (error: Error) => ({ reason: error.message }),
  );
}

/** The file at a URL that a caller chose. Each redirect passes the address guard too. */
async function fetchFile(address: string, allowed: AllowedHost[]): Promise<Fetched> {
  const client = createGuardedClient(allowed);
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const request = { method: "GET", headers: { "user-agent": "taskfleet" }, signal, maxBytes: MAX_MIB * 2 ** 20 };
  try {
    let url = new URL(address);
    // This reaches no network: `fetch` only decodes it.
    if (url.protocol === "data:") {
      const decoded = await fetch(url);
      const mediaType = address.startsWith("data:;") ? undefined : decoded.headers.get("content-type");
      return { bytes: Buffer.from(await decoded.arrayBuffer()), mediaType: mediaType ?? undefined };
    }
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      if (!/^https?:$/.test(url.protocol)) throw new UnreadableFile("only http, https and data URLs are fetched");
      const { status, headers, body, whole } = await client.send({ ...request, url: url.href });
      if (status >= 300 && status < 400 && typeof headers.location === "string") url = new URL(headers.location, url);
      else if (status !== 200) throw new UnreadableFile(`its server answered ${status}`);
      else if (whole) return { bytes: body, mediaType: headers["content-type"] };
      else if (body.length < request.maxBytes) throw new UnreadableFile("its download broke off");
      else throw new UnreadableFile(`it is larger than ${MAX_MIB} MiB`);
    }
    throw new UnreadableFile(`its address redirects more than ${MAX_REDIRECTS} times`);
  } catch (error) {
    if (error instanceof UnreadableFile) throw error;
    const reason = signal.aborted ? `nothing came in ${TIMEOUT_MS / 1000} s` : messageOf(error);
    throw new UnreadableFile(`it could not be fetched (${reason})`, { cause: error });
  } finally {
    client.close();
  }
}
