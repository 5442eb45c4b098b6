import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { Client, StreamableHTTPClientTransport, type Transport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import type { McpServerOptions } from "../../../sdk/mcp-server.ts";
import { countdown } from "../../../shared/countdown.ts";
import type { Log } from "../../../shared/log.ts";
import { exactReply } from "../../../shared/outbound/index.ts";
import { withoutUnset } from "../../../shared/tools/index.ts";
import { VERSION } from "../../../shared/version.ts";

/** A command such as `npx` may have to install its server first. */
const START_MS = 120_000;
const CONNECT_MS = 15_000;
/** Some servers of the older revision never answer a request that they do not know. */
const PROBE_MS = 5_000;

/** One connection to a mounted server, in whichever revision it speaks. */
export interface Session {
  readonly usable: boolean;
  use<Result>(request: (client: Client) => Promise<Result>): Promise<Result>;
  /** Closes it once its requests have ended, since one that is cut off has an unknown outcome. */
  retire(): Promise<void>;
}

export async function openSession(server: McpServerOptions, log: Log, signal: AbortSignal): Promise<Session> {
  const client = new Client(
    { name: "taskfleet", version: VERSION },
    {
      versionNegotiation: { mode: "auto", probe: { timeoutMs: PROBE_MS } },
      logger: { warn: (message) => log.debug(message) },
    },
  );
  const requests = new Set<Promise<unknown>>();
  let usable = true;
  client.onclose = () => (usable = false);
  const transport = transportTo(server, log);
  // The client's own timeout leaves out the handshake's last message.
  const limit = server.url === undefined ? undefined : countdown(CONNECT_MS, () => void transport.close());
  try {
    await client.connect(transport, { timeout: START_MS, signal });
  } catch (error) {
    await transport.close();
    throw error;
  } finally {
    limit?.stop();
  }

  return {
    get usable() {
      return usable;
    },
    use(request) {
      const result = request(client);
      requests.add(result);
      return result.finally(() => requests.delete(result));
    },
    async retire() {
      usable = false;
      await Promise.allSettled(requests);
      await client.close();
    },
  };
}

function transportTo(server: McpServerOptions, log: Log): Transport {
  if (server.url !== undefined) {
    const requestInit = { headers: withoutUnset(server.headers) };
    return new StreamableHTTPClientTransport(new URL(server.url), { requestInit, fetch: fetchExactly });
  }
  const { command, args, env, cwd } = server;
  const transport = new StdioClientTransport({ command, args, cwd, env: withoutUnset(env), stderr: "pipe" });
  if (transport.stderr instanceof Readable) createInterface(transport.stderr).on("line", (line) => log.info(line));
  return transport;
}

/** Only a call's result keeps its long numbers as strings. In a listing, a schema's `maximum` must stay a number. */
async function fetchExactly(url: string | URL, init?: RequestInit): Promise<Response> {
  const response = await fetch(url, init);
  const isCall = typeof init?.body === "string" && init.body.includes('"method":"tools/call"');
  return isCall && response.ok ? exactReply(response) : response;
}
