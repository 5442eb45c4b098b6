import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { json } from "node:stream/consumers";
import { z } from "zod";

export const FIRST_WORD = "Firstly";
export const MODEL_ANSWER = `${FIRST_WORD}, this. Lastly, that.`;

export interface SlowModel {
  url: string;
  /** The settings that make it a fleet's model. */
  settings: Record<string, string>;
  /** The requests that have had no reply yet. */
  waiting: number;
}

/** An OpenAI-compatible endpoint that streams `MODEL_ANSWER` after a delay. It runs in the load generator's process. */
export async function withSlowModel<Result>(
  delayMs: number,
  use: (model: SlowModel) => Promise<Result>,
): Promise<Result> {
  const chunk = (delta: object, finish: string | null = null): string =>
    `data: ${JSON.stringify({ id: "1", model: "slow", choices: [{ index: 0, delta, finish_reason: finish }] })}\n\n`;
  const server: Server = createServer((request, response) => {
    void json(request);
    model.waiting++;
    let timer = setTimeout(() => {
      model.waiting--;
      response.writeHead(200, { "content-type": "text/event-stream" });
      response.write(chunk({ role: "assistant", content: FIRST_WORD }));
      const rest = chunk({ content: MODEL_ANSWER.slice(FIRST_WORD.length) }) + chunk({}, "stop");
      timer = setTimeout(() => response.end(`${rest}data: [DONE]\n\n`), 20);
    }, delayMs);
    response.on("close", () => clearTimeout(timer));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${z.object({ port: z.number() }).parse(server.address()).port}/v1`;
  const model = { url, settings: { TASKFLEET_MODEL: "openai:slow", OPENAI_BASE_URL: url }, waiting: 0 };
  try {
    return await use(model);
  } finally {
    server.close().closeAllConnections();
  }
}
