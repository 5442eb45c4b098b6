import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";

type Handler = (request: IncomingMessage & { body: string }, response: ServerResponse) => unknown;

/** An outside service on loopback. It keeps its requests, and `handle` sets how it answers. */
export async function startLocalServer(first: Handler = (_, response) => response.end()) {
  let handler = first;
  const requests = [];
  const server = createServer((incoming, response) => {
    void text(incoming).then((body) => {
      const request = Object.assign(incoming, { body });
      requests.push(request);
      return handler(request, response);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  return {
    port,
    url: `http://127.0.0.1:${port}`,
    requests,
    handle(next: Handler) {
      handler = next;
      requests.length = 0;
    },
    stop() {
      server.closeAllConnections();
      server.close();
    },
  };
}

export const sendJson = (response: ServerResponse, value: unknown, status = 200) =>
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
