import { parseRetryAfterMs } from "@langchain/core/utils/async_caller";
import { z } from "zod";
import { TaskError } from "../../../sdk/index.ts";
import { Outage } from "../outage.ts";
import type { Provider } from "./provider.ts";

/** A reply that stopped short, or that a provider ended with an error after its 200. */
export class BrokenReply extends Error {
  override readonly name = "BrokenReply";
  readonly status: number | undefined;

  constructor(message = "the reply was cut off", status?: number) {
    super(message);
    this.status = status;
  }
}

const optional = <Schema extends z.ZodType>(schema: Schema) => schema.optional().catch(undefined);

/** What the providers' clients put on their errors. */
const ClientError = z.object({
  name: optional(z.string()),
  message: optional(z.string()),
  code: optional(z.string()),
  status: optional(z.number()),
  statusCode: optional(z.number()),
  headers: optional(z.instanceof(Headers)),
  error: optional(z.object({ error: optional(z.object({ message: z.string() })) })),
  cause: z.unknown().optional(),
});
type ClientError = z.infer<typeof ClientError>;

const QUOTA = /insufficient[_ ](quota|balance|credits)|credit balance|arrearage/i;
const TOO_LONG = /context[_ ](length|size|window|overflow)|(prompt|input) is too long|too many (input )?tokens/i;
const NETWORK =
  /\b(ECONN\w+|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|EPIPE|E\w+UNREACH|UND_ERR_\w+)\b|fetch failed|connection error/i;
const MAX_CAUSE_LENGTH = 500;

/** Sorts a provider's error into one to wait out and one that ends the task. Undefined: it is not the provider's. */
export function modelFailure(error: unknown, provider: Provider): Outage | TaskError | undefined {
  const chain = causes(error);
  const status = chain.map((each) => each.status ?? each.statusCode).find(Boolean);
  const clues = chain.map(({ name, code, message }) => `${name} ${code} ${message}`).join("\n");
  // The client's error is not kept as `cause`: it can hold the key, and causes are logged.
  const say = (what: string) => `The model ${provider.name} ${what}: ${describe(chain, provider.apiKey)}`;
  const fatal = (code: string, what: string) => new TaskError(say(what), { code });
  const retryAfterMs = parseRetryAfterMs(chain.find(({ headers }) => headers)?.headers?.get("retry-after"));
  const outage = (code: string, what: string) => new Outage(say(what), { code, retryAfterMs });

  if (status === 402 || QUOTA.test(clues)) return fatal("model_quota", "has no quota left");
  if (status === 429) return outage("model_rate_limited", "is rate-limited");
  if (status === 413 || TOO_LONG.test(clues)) return fatal("prompt_too_long", "cannot take so long a prompt");
  if (status === 401 || status === 403) return fatal("model_auth", "refused the API key");
  if (status === 404) return fatal("model_not_found", "was not found; check its name and base URL");
  if (status === 408 || chain.some(({ name }) => name === "TimeoutError")) return outage("model_timeout", "timed out");
  if (status !== undefined && status >= 400 && status < 500) return fatal("model_request", "refused the request");
  const failedMidway = error instanceof BrokenReply || chain.some((each) => each.error);
  if (status !== undefined || failedMidway || NETWORK.test(clues)) return outage("model_unavailable", "is unavailable");
  return undefined;
}

function causes(error: unknown, depth = 5): ClientError[] {
  const { data } = ClientError.safeParse(error);
  return data && depth > 0 ? [data, ...causes(data.cause, depth - 1)] : [];
}

function describe(chain: ClientError[], apiKey: string | undefined): string {
  const root = chain.findLast(({ message }) => message);
  const text = root?.error?.error?.message ?? root?.message ?? "no reason given";
  return (apiKey ? text.replaceAll(apiKey, "[key]") : text)
    .replaceAll(/\bsk-[\w*-]{6,}/g, "[key]")
    .replace(/\s*Troubleshooting URL:.*/s, "")
    .replaceAll(/\s+/g, " ")
    .slice(0, MAX_CAUSE_LENGTH);
}
