import { ContextOverflowError, ModelRefusalError, stampRetryable } from "@langchain/core/errors";
import { parseRetryAfterMs } from "@langchain/core/utils/async_caller";
import { z } from "zod";
import { TaskError } from "../../../sdk/index.ts";
import { NEVER_CONNECTED } from "../../../shared/errors.ts";
import { Outage } from "../outage.ts";
import type { Provider } from "./provider.ts";
import { maskKeyShapes, maskSecrets } from "./secrets.ts";

const optional = <Schema extends z.ZodType>(schema: Schema) => schema.optional().catch(undefined);

/** A provider's answer that is not a reply. */
export class ProviderError extends Error {
  override readonly name: string = "ProviderError";
  readonly status: number | undefined;
  readonly headers: Headers | undefined;
  /** All that the provider said, since its codes and details tell more than its message. */
  readonly body: string | undefined;

  constructor(message = "the reply was cut off", about: { status?: number; headers?: Headers; body?: string } = {}) {
    super(message);
    this.status = about.status;
    this.headers = about.headers;
    this.body = about.body;
  }
}

/** A reply that stopped short, or that a provider ended with an error after its 200. */
export class BrokenReply extends ProviderError {
  override readonly name = "BrokenReply";
}

const Said = z.object({
  message: optional(z.string()),
  code: optional(z.number().min(400).max(599)),
  statusCode: optional(z.number()),
  error: z.unknown().optional(),
  /** OpenRouter's own message is only "Provider returned error". */
  metadata: optional(z.object({ raw: z.string() })),
});

/** Reads an error in any provider's JSON. Gemini's OpenAI-compatible address wraps it in an array. */
export function errorFrom(said: unknown, response?: Pick<Response, "status" | "headers">): ProviderError {
  const body = typeof said === "string" ? said : JSON.stringify(said);
  const outer = Said.safeParse(Array.isArray(said) ? said[0] : said).data;
  const { message, code, statusCode, metadata } = Said.safeParse(outer?.error).data ?? outer ?? {};
  const words = message ?? (typeof outer?.error === "string" ? outer.error : body || `status ${response?.status}`);
  const status = response?.status ?? statusCode ?? code;
  return new (response ? ProviderError : BrokenReply)(metadata ? `${words}: ${metadata.raw}` : words, {
    status,
    headers: response?.headers,
    body,
  });
}

/** What this file's errors and those of the clients behind a user's own model have on them. */
const ClientError = z.object({
  name: optional(z.string()),
  message: optional(z.string()),
  code: optional(z.string()),
  type: optional(z.string()),
  body: optional(z.string()),
  status: optional(z.number()),
  statusCode: optional(z.number()),
  headers: optional(z.instanceof(Headers)),
  error: optional(z.object({ error: optional(z.object({ message: z.string() })) })),
  cause: z.unknown().optional(),
});
type ClientError = z.infer<typeof ClientError>;

const QUOTA = /insufficient[_ ](quota|balance|credits)|credit balance|arrearage|specified API usage limits/i;
/** Qwen's limit on tokens a minute has the code `insufficient_quota` too. Its free allowance does not come back. */
const THROTTLE = /#token-limit|(?<!free )allocated quota exceeded/i;
const TOO_LONG =
  /context[_ ](length|size|window|overflow)|(prompt|input) is too long|too many (input )?tokens|input token count.*exceeds|range of input length|maximum model length/i;
const FILTERED =
  /"content_filter"|content management policy|content_policy_violation|invalid_prompt|data_?inspection_?failed|content exists risk|input was flagged/i;
const NETWORK =
  /\b(ECONN\w+|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|EPIPE|E\w+UNREACH|UND_ERR_\w+)\b|fetch failed|connection error/i;
/** Too many requests, unavailable, and Anthropic's overloaded. */
const BUSY = new Set([429, 503, 529]);
const MAX_CAUSE_LENGTH = 500;

export const SHORTEN_PROMPT =
  "Shorten the request, its files, the instructions or the tools' results, or use a model with a larger context window.";

/** An error's HTTP status, all its words and codes for matching, and the provider's message with the key masked. */
export function readError(error: unknown, apiKey: string | undefined) {
  const chain = causes(error);
  return {
    chain,
    status: chain.map((each) => each.status ?? each.statusCode).find(Boolean),
    clues: chain.map(({ name, code, type, message, body }) => [name, code, type, message, body].join(" ")).join("\n"),
    words: describe(chain, apiKey),
  };
}

/** Sorts a provider's error into one to wait out and one that ends the task. Undefined: it is not the provider's. */
export function modelFailure(
  error: unknown,
  provider: Pick<Provider, "name" | "apiKey" | "missingKey">,
): Outage | TaskError | undefined {
  if (error instanceof TaskError) return error;
  const { chain, status, clues, words } = readError(error, provider.apiKey);
  // The client's error is not kept as `cause`: it can hold the key, and causes are logged.
  const say = (what: string) => `The model ${provider.name} ${what}: ${words}`;
  const fatal = (code: string, what: string, remedy?: string) =>
    new TaskError(remedy ? `${say(what).replace(/\.$/, "")}. ${remedy}` : say(what), { code });
  const retryAfterMs = delayAsked(chain.find(({ headers }) => headers)?.headers, clues);
  const outage = (code: string, what: string) => new Outage(say(what), { code, retryAfterMs });

  if (status === 402 || (QUOTA.test(clues) && !THROTTLE.test(clues))) return fatal("model_quota", "has no quota left");
  if (status === 429) return outage("model_rate_limited", "is rate-limited");
  if (status === 413 || TOO_LONG.test(clues))
    return fatal("prompt_too_long", "cannot take so long a prompt", SHORTEN_PROMPT);
  if (FILTERED.test(clues)) return fatal("model_refused", "refused the prompt");
  // Gemini answers a wrong key with a 400.
  if (status === 401 || status === 403 || clues.includes("API_KEY_INVALID")) {
    if (!provider.missingKey) return fatal("model_auth", "refused the API key");
    return fatal("model_auth", `needs an API key, and none is set in ${provider.missingKey}`);
  }
  if (status === 404) return fatal("model_not_found", "was not found; check its name and base URL");
  if (status === 408 || chain.some(({ name }) => name === "TimeoutError")) return outage("model_timeout", "timed out");
  // OpenAI answers 409 when a lock on its side times out.
  if (status !== undefined && status < 500 && status >= 400 && status !== 409)
    return fatal("model_request", "refused the request");
  const failedMidway = error instanceof ProviderError || chain.some((each) => each.error);
  if (status !== undefined || failedMidway || NETWORK.test(clues)) return outage("model_unavailable", "is unavailable");
  return undefined;
}

/** The codes of the outages above. */
export const OUTAGE_CODES = new Set(["model_rate_limited", "model_timeout", "model_unavailable"]);

const LANGCHAIN_CLASSES: Record<string, new () => Error> = {
  prompt_too_long: ContextOverflowError,
  model_refused: ModelRefusalError,
};

/** Middleware goes by LangChain's marks on an error: whether to try again, and the symbols that stand for its classes. */
export function markedForLangChain(error: unknown): unknown {
  if (error instanceof Outage) return stampRetryable(error, true);
  if (!(error instanceof TaskError)) return error;
  const Like = LANGCHAIN_CLASSES[error.code];
  for (const mark of Like ? Object.getOwnPropertySymbols(new Like()) : [])
    Object.defineProperty(error, mark, { value: true, configurable: true });
  return stampRetryable(error, false);
}

/**
 * Whether a request met no server or a busy one. A budget does not pay for those: they cost nothing, and waiting out an
 * outage takes any number of them. A request that timed out or was cut off may have been served in full.
 */
export function wasTurnedAway(error: unknown): boolean {
  for (const { name, code, statusCode, status = statusCode } of causes(error)) {
    if (name === "BrokenReply") return false;
    if (status !== undefined) return BUSY.has(status);
    if (code !== undefined && NEVER_CONNECTED.test(code)) return true;
  }
  return false;
}

/** OpenAI and Azure give milliseconds in a header of their own, and Gemini gives seconds in the error's details. */
function delayAsked(headers: Headers | undefined, clues: string): number | undefined {
  const exact = Number(headers?.get("retry-after-ms"));
  if (exact > 0 && Number.isFinite(exact)) return Math.ceil(exact);
  const delayMs = parseRetryAfterMs(headers?.get("retry-after") ?? /"retryDelay":\s*"([\d.]+)s"/.exec(clues)?.[1]);
  return delayMs && Math.ceil(delayMs);
}

function causes(error: unknown, depth = 5): ClientError[] {
  const { data } = ClientError.safeParse(error);
  return data && depth > 0 ? [data, ...causes(data.cause, depth - 1)] : [];
}

function describe(chain: ClientError[], apiKey: string | undefined): string {
  const root = chain.findLast(({ message }) => message);
  const text = root?.error?.error?.message ?? root?.message ?? "no reason given";
  return maskKeyShapes(maskSecrets(text, apiKey ? [apiKey] : []))
    .replace(/\s*Troubleshooting URL:.*/s, "")
    .replaceAll(/\s+/g, " ")
    .slice(0, MAX_CAUSE_LENGTH);
}
