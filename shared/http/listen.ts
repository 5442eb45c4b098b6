import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { Socket } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { messageOf, SetupError } from "../errors.ts";

export interface Listener {
  url: string;
  /** Stops accepting connections, gives requests in flight `graceMs` to finish, and cuts the rest. */
  close(graceMs: number): Promise<void>;
}

/** Longer than the idle limit of common load balancers, so that they never reuse a connection that we are closing. */
const KEEP_ALIVE_MS = 75_000;
const IDLE_SWEEP_MS = 20;

/** Serves HTTP. `setting` is the name of the port's setting, for the error. */
export async function listen(
  fetch: Parameters<typeof getRequestListener>[0],
  { host, port, setting }: { host: string; port: number; setting: string },
): Promise<Listener> {
  const handle = getRequestListener(async (request, bindings) => {
    const response: unknown = await fetch(request, bindings);
    // A route that writes to the socket itself must be left to it. The adapter's own marker for that fails if another
    // server was started before the marker's module was loaded.
    return bindings.outgoing.headersSent ? new Promise(() => {}) : response;
  });
  const server = createServer(
    { keepAliveTimeout: KEEP_ALIVE_MS },
    (request, response) => void handle(request, response),
  );
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    const inUse = cause instanceof Error && "code" in cause && cause.code === "EADDRINUSE";
    const message = inUse
      ? `Port ${port} is in use: stop the program that has it, or set ${setting} to a free port`
      : `Cannot listen on ${host}:${port} (${messageOf(cause)}): check HOST and ${setting}`;
    throw new SetupError(message, { cause });
  }
  const address = server.address();
  const boundPort = typeof address === "object" && address ? address.port : port;
  return { url: httpUrl(host, boundPort), close: (graceMs) => close(server, sockets, graceMs) };
}

export function httpUrl(host: string, port: number): string {
  return `http://${host.includes(":") ? `[${host}]` : host}:${port}`;
}

async function close(server: Server, sockets: Set<Socket>, graceMs: number): Promise<void> {
  const closed = once(server.close(), "close");
  // A connection that was busy when the server closed would otherwise be kept alive after its reply.
  const sweep = setInterval(() => {
    server.closeIdleConnections();
    // Browsers and fetch open spare connections, and Node does not count one that was never used as idle.
    for (const socket of sockets) if (socket.bytesRead === 0) socket.destroy();
  }, IDLE_SWEEP_MS);
  const cut = setTimeout(() => server.closeAllConnections(), graceMs);
  await closed;
  clearInterval(sweep);
  clearTimeout(cut);
}
