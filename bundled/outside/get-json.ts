import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { ToolError } from "../../sdk/index.ts";

const RETRY_DELAY_MS = 300;
const MAX_REASON_LENGTH = 200;

export interface Service {
  name: string;
  baseUrl: string;
  /** The query parameter that carries the key, and the key. */
  key: [string, string | undefined];
  timeoutMs: number;
  signal: AbortSignal;
  /** Finds a failure in a reply that came with a 200. */
  faultIn?(body: unknown): Fault | undefined;
}

export interface Fault {
  reason: string;
  transient: boolean;
}

const ErrorBody = z.object({ message: z.string().optional(), reason: z.string().optional() });
const NetworkError = z.object({ cause: z.object({ code: z.string() }) });

/** A checked GET, tried twice if the fault may pass. The key is in the URL, so no error keeps the URL or a cause. */
export async function getJson<Reply>(
  service: Service,
  path: string,
  query: Record<string, string | number | undefined>,
  reply: z.ZodType<Reply>,
): Promise<Reply> {
  const url = new URL(service.baseUrl.replace(/\/+$/, "") + path);
  const [keyName, key] = service.key;
  for (const [name, value] of Object.entries({ ...query, [keyName]: key })) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }

  let outcome = await attempt(service, url, reply);
  if ("reason" in outcome && outcome.transient) {
    await sleep(RETRY_DELAY_MS, undefined, { signal: service.signal });
    outcome = await attempt(service, url, reply);
  }
  if ("value" in outcome) return outcome.value;
  const forms = key ? [key, encodeURIComponent(key)] : [];
  const reason = forms.reduce((text, form) => text.replaceAll(form, "[key]"), outcome.reason);
  throw new ToolError(`${service.name} failed: ${reason.slice(0, MAX_REASON_LENGTH)}`, { code: "provider_error" });
}

async function attempt<Reply>(service: Service, url: URL, reply: z.ZodType<Reply>): Promise<{ value: Reply } | Fault> {
  const timeout = AbortSignal.timeout(service.timeoutMs);
  try {
    const response = await fetch(url, { signal: AbortSignal.any([service.signal, timeout]) });
    if (!response.ok) {
      const said = ErrorBody.safeParse(await response.json().catch(() => undefined)).data;
      const reason = `HTTP ${response.status} ${said?.message ?? said?.reason ?? response.statusText}`;
      return { reason, transient: response.status === 429 || response.status >= 500 };
    }
    const body: unknown = await response.json();
    const fault = service.faultIn?.(body);
    if (fault) return fault;
    const { data, error } = reply.safeParse(body);
    if (!error) return { value: data };
    return { reason: `its reply has an unexpected form at "${error.issues[0]?.path.join(".")}"`, transient: false };
  } catch (error) {
    service.signal.throwIfAborted();
    if (timeout.aborted) return { reason: `no reply within ${service.timeoutMs} ms`, transient: true };
    if (error instanceof SyntaxError) return { reason: "its reply is not JSON", transient: true };
    return { reason: NetworkError.safeParse(error).data?.cause.code ?? "it could not be reached", transient: true };
  }
}
