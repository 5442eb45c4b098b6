import { serveStdio, StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import type { FleetConfig } from "../../../shared/agents/index.ts";
import { DEFAULT_TENANT } from "../../../shared/keys/index.ts";
import type { Log } from "../../../shared/log.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { exactLines } from "./exact-requests.ts";
import { MAX_REQUEST_BYTES, mcpServerFactory } from "./mcp-server.ts";
import { openToolbox } from "./toolbox.ts";

/** Serves the one MCP client that started this process. It is never a worker, so it cannot speak for a task. */
export async function startStdioService(
  settings: Settings,
  config: FleetConfig,
  log: Log,
): Promise<{ clientLeft: Promise<void>; stop(): Promise<void> }> {
  const toolbox = await openToolbox(settings, config, log);
  const createServer = mcpServerFactory(toolbox);
  const input = exactLines(MAX_REQUEST_BYTES, (answer) => void transport.send(answer).catch(() => {}));
  process.stdin.on("error", () => input.end()).pipe(input);
  const transport = new StdioServerTransport(input, process.stdout, { maxBufferSize: MAX_REQUEST_BYTES });
  const served = serveStdio(() => createServer({ tenant: DEFAULT_TENANT, isWorker: false, mayCall: () => true }), {
    transport,
    onerror: (error) => log.warn({ reason: error.message }, "the MCP client sent something that could not be read"),
  });
  const { onclose } = transport;
  return {
    clientLeft: new Promise((resolve) => {
      transport.onclose = () => resolve(onclose?.());
    }),
    async stop() {
      await toolbox.close(settings.drainMs);
      await served.close();
      process.stdin.unpipe(input);
    },
  };
}
