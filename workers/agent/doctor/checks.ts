import { z } from "zod";
import { messageOf } from "../../../shared/errors.ts";
import { maskKeyShapes, maskSecrets } from "../models/secrets.ts";

export interface Check {
  name: "setup" | "reply" | "tools" | "structuredOutput" | "embedding" | "price" | "window";
  verdict: "ok" | "warning" | "failed" | "skipped";
  detail: string;
  /** The code that a task would fail with, or wait under. */
  code?: string;
  /** What to do about it. */
  fix?: string;
}

export interface ModelReport {
  model: string;
  /** Only the origin, since a URL's other parts can hold a secret. Null at the provider's own address. */
  address: string | null;
  /** The agents that have it as their model, and as their fallback. */
  agents: string[];
  fallbackFor: string[];
  checks: Check[];
}

const MAX_DETAIL_LENGTH = 600;
/** A shorter value is a placeholder, such as "none", whose letters would be found in ordinary words. */
const MIN_SECRET_LENGTH = 5;

const FIXES: Record<string, string> = {
  model_auth: "Check that an API key is set, and that it is for this address and may use this model.",
  model_quota: "Add credit to the account, or raise its spending limit.",
  model_rate_limited: "Try again in a minute. If it lasts, raise the account's limit or give the agent a rateLimit.",
  model_not_found: "Check the model's name, and the base URL, which for most servers ends in /v1.",
  model_timeout: "Check that the server is up, or raise TASKFLEET_MODEL_TIMEOUT_MS or the model's timeoutMs.",
  model_unavailable:
    "Check the base URL, and that this machine can reach it. If the provider is down, try again later.",
  model_request: "Change or remove the model option that the message names, such as temperature, reasoning or api.",
  model_refused: "Check the provider's content filter, which refused a harmless prompt.",
  model_faulty_reply: "Check that the server speaks the API that the model's name and its api option choose.",
  model_token_limit: "Raise the model's maxTokens, or lower its reasoning.",
  prompt_too_long: "Give the server a larger context: this prompt is only a few lines.",
};

const Coded = z.object({ code: z.string() });

/** Runs a probe. `fix` is for a failure whose code does not say what to do. */
export async function check(name: Check["name"], fix: string, probe: () => Promise<string>): Promise<Check> {
  try {
    return { name, verdict: "ok", detail: await probe() };
  } catch (error) {
    const code = Coded.safeParse(error).data?.code;
    const known = code === undefined ? undefined : FIXES[code];
    return { name, verdict: "failed", detail: messageOf(error), ...(known && { code }), fix: known ?? fix };
  }
}

/** A server can repeat a key in an error or in a reply. It is taken out before the text is cut, so that no part stays. */
export function withoutSecrets(checks: Check[], secrets: (string | undefined)[]): Check[] {
  const hidden = secrets
    .flatMap((secret) => secret?.split(/\s+/) ?? [])
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH);
  return checks.map((each) => {
    const detail = maskKeyShapes(maskSecrets(each.detail, hidden));
    return { ...each, detail: detail.slice(0, MAX_DETAIL_LENGTH).toWellFormed() };
  });
}

export function originOf(baseUrl: string | undefined): string | null {
  return baseUrl !== undefined && URL.canParse(baseUrl) ? new URL(baseUrl).origin : null;
}

export function secretsIn(baseUrl: string | undefined): string[] {
  if (baseUrl === undefined || !URL.canParse(baseUrl)) return [];
  const { username, password, searchParams } = new URL(baseUrl);
  return [username, password, ...searchParams.values()];
}
