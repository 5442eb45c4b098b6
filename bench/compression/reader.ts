import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { getEncoding } from "js-tiktoken";
import { z } from "zod";

export const ENCODING = "o200k_base";
/** What OpenAI adds to each message for its role and its bounds. */
const TOKENS_PER_MESSAGE = 3;

const WireCall = z.object({ id: z.string(), function: z.object({ name: z.string(), arguments: z.string() }) });
const Prompt = z.object({
  tools: z.array(z.unknown()),
  messages: z.array(
    z.object({
      role: z.string(),
      content: z
        .union([
          z.string(),
          z.array(z.object({ text: z.string() })).transform((all) => all.map(({ text }) => text).join("")),
        ])
        .nullish(),
      tool_calls: z.array(WireCall).default([]),
      tool_call_id: z.string().optional(),
    }),
  ),
});
export type Messages = z.infer<typeof Prompt>["messages"];
export type Reply = { content: string } | { tool_calls: z.infer<typeof WireCall>[] };

/** A stand-in for a model: it counts each prompt with a real tokenizer, and replies as `play` says. */
export async function startReader(play: (messages: Messages) => Reply) {
  const tokenizer = getEncoding(ENCODING);
  const counted = new Map<string, number>();
  const tokensIn = (text: string): number => {
    const tokens = counted.get(text) ?? tokenizer.encode(text).length;
    counted.set(text, tokens);
    return tokens;
  };

  function complete(body: unknown): object {
    const { tools, messages } = Prompt.parse(body);
    const calls = messages.flatMap(({ tool_calls }) =>
      tool_calls.map((call) => call.function.name + call.function.arguments),
    );
    const texts = [JSON.stringify(tools), ...messages.map(({ content }) => content ?? ""), ...calls];
    const prompt_tokens = texts.reduce((total, text) => total + tokensIn(text), TOKENS_PER_MESSAGE * messages.length);
    return { choices: [{ message: play(messages), finish_reason: "stop" }], usage: { prompt_tokens } };
  }

  const server = createServer((request, response) => {
    response.setHeader("content-type", "application/json");
    json(request)
      .then(complete)
      .then(
        (reply) => response.end(JSON.stringify(reply)),
        (error: unknown) => response.writeHead(400).end(JSON.stringify({ error: { message: String(error) } })),
      );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = z.object({ port: z.int() }).parse(server.address());
  return { url: `http://127.0.0.1:${port}/v1`, stop: () => server.close().closeAllConnections() };
}
