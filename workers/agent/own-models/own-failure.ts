import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { TaskError } from "../../../sdk/index.ts";
import { asStored } from "../../../shared/db/index.ts";
import { mapStrings } from "../../../shared/large-values/index.ts";
import { modelFailure } from "../models/model-failure.ts";
import { maskKeyShapes, maskSecrets, SHORTEST_SECRET } from "../models/secrets.ts";
import type { Outage } from "../outage.ts";
import { noteVerdict } from "../run/run-failure.ts";

const MAX_CAUSES = 8;

/**
 * The code that built a model gets its client's very error, since fallbacks and retries go by that. So this changes
 * the error in place: it takes the keys out, and notes what becomes of the task if nothing handles it.
 */
export function judge(error: unknown, model: BaseChatModel, name: string): Outage | TaskError | undefined {
  if (typeof error !== "object" || error === null) return undefined;
  mask(error, keysOf(model), MAX_CAUSES);
  const verdict = modelFailure(error, { name, apiKey: undefined });
  if (verdict && verdict !== error) noteVerdict(error, verdict);
  return verdict;
}

function keysOf(model: BaseChatModel): string[] {
  return ["apiKey", ...Object.keys(model.lc_secrets ?? {})]
    .map((field): unknown => Reflect.get(model, field))
    .filter((value) => typeof value === "string")
    .filter(({ length }) => length >= SHORTEST_SECRET);
}

/** A client repeats the provider's words in its error's message, stack, body and cause, and some add their request. */
function mask(error: object, keys: string[], causes: number): void {
  for (const field of Object.getOwnPropertyNames(error)) {
    const value: unknown = Reflect.get(error, field);
    if (value instanceof Error) {
      if (causes > 0) mask(value, keys, causes - 1);
      continue;
    }
    // A copy takes the field's place, since the client may still use the object.
    const json = jsonOf(value);
    const masked = mapStrings(json, (text) => maskKeyShapes(maskSecrets(text, keys)));
    if (masked !== json) Reflect.set(error, field, masked);
  }
}

/** What is no JSON, such as a socket, is never stored either. */
function jsonOf(value: unknown): unknown {
  try {
    return asStored(value);
  } catch {
    return undefined;
  }
}
