import { quoteInexactNumbers } from "../../sdk/client/exact-json.ts";

/**
 * A reply in which each number that the SDK's `JSON.parse` would round is a string. To refuse it would lose the result
 * of work that is done. No string of JSON holds a line break, so going by lines serves a body and an event stream alike.
 */
export function exactReply(response: Response): Response {
  if (!response.body) return response;
  let unfinished = "";
  const quoting = new TransformStream<string, Uint8Array>({
    transform(text, out) {
      const lines = text.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) out.enqueue(Buffer.from(`${quoteInexactNumbers(line)}\n`));
    },
    flush: (out) => out.enqueue(Buffer.from(quoteInexactNumbers(unfinished))),
  });
  // Node's TextEncoderStream goes character by character, and would hold the event loop for seconds over a file.
  return new Response(response.body.pipeThrough(new TextDecoderStream()).pipeThrough(quoting), response);
}
