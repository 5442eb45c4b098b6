import type { Delta } from "../provider.ts";

const [OPEN, CLOSE] = ["<think>", "</think>"];

/** The length of the longest end of `text` that may turn out to be the start of one of `marks`. */
function unsettled(text: string, marks: string[]): number {
  const longest = Math.min(text.length, Math.max(0, ...marks.map(({ length }) => length)));
  for (let length = longest; length > 0; length--) {
    if (marks.some((mark) => mark.startsWith(text.slice(-length)))) return length;
  }
  return 0;
}

/** Some local servers leave a model's reasoning in its text. Only a tag that opens the reply counts as one. */
export async function* withThinkTagsRead(deltas: AsyncIterable<Delta>): AsyncGenerator<Delta> {
  let place: "start" | "inside" | "after" | "answer" = "start";
  let held = "";
  for await (const delta of deltas) {
    if (place === "answer" || !delta.text) {
      yield delta;
      continue;
    }
    held += delta.text;
    let reasoning = delta.reasoning ?? "";
    if (place === "start") {
      const start = held.trimStart();
      if (start.startsWith(OPEN)) [place, held] = ["inside", start.slice(OPEN.length)];
      else if (!OPEN.startsWith(start)) place = "answer";
    }
    if (place === "inside") {
      const end = held.indexOf(CLOSE);
      const settled = end < 0 ? held.length - unsettled(held, [CLOSE]) : end;
      reasoning += held.slice(0, settled);
      held = held.slice(end < 0 ? settled : end + CLOSE.length);
      if (end >= 0) place = "after";
    }
    if (place === "after") {
      held = held.trimStart();
      if (held) place = "answer";
    }
    yield { ...delta, reasoning, text: place === "answer" ? held : "" };
  }
  if (place === "start") yield { text: held };
  if (place === "inside") yield { reasoning: held };
}

/** For a model that takes no stop sequences. The rest of its reply is still read, for the token counts. */
export async function* cutAtStop(deltas: AsyncIterable<Delta>, stop: string[] = []): AsyncGenerator<Delta> {
  const marks = stop.filter(Boolean);
  let held = "";
  let stopped = false;
  for await (const delta of deltas) {
    if (stopped) {
      yield { tokens: delta.tokens, refusal: delta.refusal };
      continue;
    }
    held += delta.text ?? "";
    const found = marks.map((mark) => held.indexOf(mark)).filter((index) => index >= 0);
    stopped = found.length > 0;
    const settled = stopped ? Math.min(...found) : held.length - unsettled(held, marks);
    yield { ...delta, text: held.slice(0, settled) };
    held = held.slice(settled);
  }
  yield stopped ? { finishReason: "stop" } : { text: held };
}
