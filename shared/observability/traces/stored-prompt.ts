import { z } from "zod";
import type { ModelInput } from "../../../sdk/client/traces.ts";
import type { Queryable, Lifetime } from "../../db/index.ts";
import {
  hideReferences,
  isPlainJson,
  joinValues,
  MissingPiece,
  showReferences,
  type PieceWriter,
} from "../../large-values/index.ts";
import type { SpanRow } from "../../tasks/index.ts";

// Each prompt of a loop or a conversation repeats most of an earlier one. So a long one is stored in pieces, which they share.

const InPieces = z.object({ stretches: z.array(z.string()), tools: z.array(z.string()) });
const NOT_STORED = "The prompt is no longer stored.";

/**
 * The `input` to store for a model's span. What came before the last request lasts as long as `earlierFor`, since later
 * tasks repeat it. The rest, with its tools' results, is deleted with this task.
 */
export function storedPrompt(pieces: PieceWriter, prompt: ModelInput, earlierFor: Lifetime): unknown {
  const { messages, tools } = prompt;
  const requestAt = Math.max(
    0,
    messages.findLastIndex(({ role }) => role === "user"),
  );
  const texts = [pieces.cut(messages.slice(0, requestAt), earlierFor), pieces.cut(messages.slice(requestAt), "tree")];
  return texts.every(isPlainJson) ? prompt : { stretches: texts.map(hideReferences), tools };
}

/** The same spans, with each prompt that is stored in pieces made whole. */
export async function withWholePrompts(db: Queryable, spans: SpanRow[]): Promise<SpanRow[]> {
  const whole: SpanRow[] = [];
  for (const span of spans) {
    const { detail, kind } = span;
    const stored = kind === "model" ? InPieces.safeParse(detail.input).data : undefined;
    if (!stored) {
      whole.push(span);
      continue;
    }
    const stretches = await joinValues(db, stored.stretches.map(showReferences)).catch((error: unknown) => {
      if (!(error instanceof MissingPiece)) throw error;
    });
    const input = { messages: stretches?.flat() ?? [], tools: stored.tools };
    whole.push({ ...span, detail: { ...detail, input, ...(!stretches && { leftOut: [NOT_STORED] }) } });
  }
  return whole;
}
