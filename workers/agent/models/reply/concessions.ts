import { isForced, type Concession, type ModelRequest, type Wire } from "../provider.ts";

/** OpenRouter answers 404 when none of its hosts takes an option, and a server's chat template fails with a 500. */
const STATUSES = new Set([400, 404, 422, 500]);
const TOOLS_NEED_RESPONSES = /function tools with reasoning_effort are not supported/i;

/** The words of a refusal, what to change for it, and what a request must have for that change to be of use. */
const REFUSALS: [RegExp, Concession, ((request: ModelRequest, status: number) => boolean)?][] = [
  [TOOLS_NEED_RESPONSES, "responses_api"],
  [TOOLS_NEED_RESPONSES, "no_reasoning"],
  [/^/, "no_responses_api", ({ concessions }, status) => status === 404 && concessions.has("responses_api")],
  [/tool.?choice|forced (tool|function)|function.?calling.?(config|mode)/i, "no_forced_call", isForced],
  [
    /response.?(format|mime.?type)|schema|json mode|output_config\.format|text\.format|structured output|grammar/i,
    "no_json_schema",
    ({ schema }) => Boolean(schema),
  ],
  [/use .?max_completion_tokens/i, "max_completion_tokens"],
  [/temperature/i, "no_temperature"],
  [/['"`]stop['"`]/, "no_stop", ({ stop }) => Boolean(stop)],
  [/stream_options/, "no_stream_options"],
  [/encrypted content is not supported/i, "no_encrypted_reasoning"],
  [/reasoning_content.*(missing|passed back)|missing.*reasoning_content/i, "blank_reasoning"],
  [/missing a .?thought_signature/i, "placeholder_signatures"],
  [/tool call ids? (was|should be)/i, "short_call_ids"],
  [/unexpected role|roles must alternate|system message must be at the beginning/i, "alternating_roles"],
  [/assistant message prefill|expected last role/i, "end_with_user"],
  // Claude's signatures are checked before they are sent, in ../prompt/signed-thinking.ts.
  [/(invalid|corrupted) thought signature|invalid_encrypted_content/i, "no_own_fields"],
];

/** What to change so that a refused request may be sent again. Each change is made once, so the retries end. */
export function concessionFor(
  { status, clues }: { status: number | undefined; clues: string },
  request: ModelRequest,
  { offers }: Wire,
): Concession | undefined {
  if (status === undefined || !STATUSES.has(status)) return undefined;
  return REFUSALS.find(([words, concession, applies = () => true]) => {
    const isOpen = offers.includes(concession) && !request.concessions.has(concession);
    return isOpen && words.test(clues) && applies(request, status);
  })?.[1];
}

/** Keeps the changes that got a reply, for this process's later calls. A stale signature is one conversation's fault. */
export function keepConcessions(wire: Wire, concessions: Iterable<Concession>): void {
  for (const concession of concessions) if (concession !== "no_own_fields") wire.conceded.add(concession);
}
