import { setTimeout as sleep } from "node:timers/promises";
import type { Tool as ListedTool } from "@modelcontextprotocol/client";
import { faultInRule, fieldsOfSchema } from "../../../sdk/approvals/rule.ts";
import type { Tool } from "../../../sdk/index.ts";
import type { McpServerOptions, MountedTool } from "../../../sdk/mcp-server.ts";
import { recordListedTools } from "../../../shared/agents/index.ts";
import { fingerprint } from "../../../shared/db/index.ts";
import { repeat } from "../../../shared/repeat.ts";
import type { ToolHost } from "../call.ts";
import { connectTo } from "./connection.ts";
import { describedBy, forwarding } from "./forward.ts";

const REFRESH_MS = 15_000;
/** How long a start or a call waits for a server to connect. The attempt itself goes on. */
const PATIENCE_MS = 8_000;

export interface Mounts {
  /** Gives a tool's server the chance to connect, if it is a mounted one's and is not connected. */
  reach(tool: string): Promise<void>;
  /** A mistake in the config that only a server's listing has shown. */
  fault(): string | undefined;
  close(): Promise<void>;
}

/** Connects to the servers of these tools. `serve` gets the tools at once, and again whenever their listing changes. */
export async function mountServers(
  host: ToolHost,
  tools: MountedTool[],
  serve: (tools: Tool[]) => void,
): Promise<Mounts> {
  const servers = [...new Set(tools.map(({ mount }) => mount.server))].map((server) => {
    const own = tools.filter(({ mount }) => mount.server === server);
    return mountServer(host, server, own, serve);
  });
  await Promise.all(servers.map((server) => server.reach()));
  return {
    reach: async (tool) => servers.find(({ names }) => names.includes(tool))?.reach(),
    fault: () => servers.flatMap((server) => server.faults())[0],
    async close() {
      await Promise.all(servers.map((server) => server.close()));
    },
  };
}

function mountServer(host: ToolHost, server: McpServerOptions, own: MountedTool[], serve: (tools: Tool[]) => void) {
  const log = host.log.child({ mcpServer: server.name });
  const connection = connectTo(server, log, adopt);
  const tools = own.map((tool) => forwarding(tool, connection));
  let adopted: string | undefined;
  let faults: string[] = [];
  serve(tools);

  async function adopt(listing: ListedTool[]): Promise<void> {
    const print = fingerprint(listing);
    if (print === adopted) return;
    const described = tools.map((tool) => describedBy(tool, listing, log));
    serve(described);
    faults = own.flatMap((tool) => faultIn(tool, listing) ?? []);
    for (const fault of faults) log.error(fault);
    // Workers learn the schemas from there. After a failure, the next listing is recorded.
    await recordListedTools(host.db, described).then(
      () => (adopted = print),
      (error: unknown) => log.warn({ err: error }, "a server's tools could not be registered"),
    );
  }

  const refreshing = repeat("list a mounted server's tools", REFRESH_MS, log, () => connection.refresh());
  return {
    names: own.map(({ name }) => name),
    faults: () => faults,
    async reach(): Promise<void> {
      if (!connection.up) await Promise.race([connection.refresh(), sleep(PATIENCE_MS, undefined, { ref: false })]);
    },
    close: () => Promise.all([refreshing.stop(), connection.close()]),
  };
}

function faultIn({ name, approval, mount }: MountedTool, listing: ListedTool[]): string | undefined {
  if (mount.given.includes("input")) return undefined;
  const fault = faultInRule(approval, fieldsOfSchema(listing.find((each) => each.name === mount.tool)?.inputSchema));
  return fault && `approval.${fault.option} of the mounted tool ${name} must be ${fault.mustBe}.`;
}
