import { BrokenReply } from "../../model-failure.ts";
import type { Prompt } from "../../provider.ts";

interface Chunk {
  system_fingerprint?: string | null;
  usage?: { prompt_tokens?: number | null } | null;
}

/** Ollama's window on a small GPU. */
const SMALLEST_WINDOW = 4096;
/** Few texts have fewer bytes to a token. */
const BYTES_PER_TOKEN = 3;
/** A word, or up to three characters of a script that has no spaces. A text has at least as many tokens as these. */
const AT_LEAST_A_TOKEN = /[A-Za-z]+|\d+|[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]{1,3}|\p{L}+/gu;

export type PromptCheck = <Each extends Chunk>(chunks: AsyncIterable<Each>, prompt: Prompt) => AsyncGenerator<Each>;

/**
 * Ollama cuts a prompt that is longer than its window, and says nothing. Only its count of tokens shows it, and that
 * comes last. So the reply to a prompt that may not fit is held back until then, while it can still be replaced by the
 * reply to a shorter one. Other servers' replies pass straight through.
 */
export function ollamaPromptCheck(): PromptCheck {
  // Windows are nearly always powers of two, so each count shows that the window is at least the next of those.
  let window = SMALLEST_WINDOW;

  return async function* (chunks, { messages, tools }) {
    const held = [];
    let mayBeCut: boolean | undefined;
    for await (const chunk of chunks) {
      held.push(chunk);
      if (chunk.system_fingerprint === "fp_ollama") {
        const texts = () => messages.map(({ text }) => text).join("\n");
        mayBeCut ??= Buffer.byteLength(texts() + JSON.stringify(tools)) / BYTES_PER_TOKEN > window;
        const read = chunk.usage?.prompt_tokens;
        if (read) {
          window = Math.max(window, 2 ** Math.ceil(Math.log2(read)));
          const sent = texts().match(AT_LEAST_A_TOKEN)?.length ?? 0;
          if (read < sent) throw cutPrompt(read, sent, window);
        }
      }
      if (!mayBeCut) yield* held.splice(0);
    }
    yield* held;
  };
}

function cutPrompt(read: number, sent: number, window: number): BrokenReply {
  const found = `Ollama read only ${read} tokens of at least ${sent}, so its maximum context length is ${window} or less`;
  return new BrokenReply(`${found}. Raise OLLAMA_CONTEXT_LENGTH`, { status: 413 });
}
