import { z } from "zod";
import type { Tool } from "./tool.ts";

/** A value that is `undefined` is left out, so a worker can load the config without the secrets. */
export type Secrets = Record<string, string | undefined>;

export type McpServerOptions = { name: string } & (
  | { url: string; headers?: Secrets; command?: never }
  /** Of the tool service's environment, the command gets only the likes of `PATH` and `HOME`. */
  | { command: string; args?: string[]; env?: Secrets; cwd?: string; url?: never }
);

type AnyObject = z.ZodObject<Record<never, never>, z.core.$loose>;

/** Whatever is given here replaces what the server says. `kind` is `external` unless it is given. */
export type MountOptions<Input extends z.ZodObject, Output extends z.ZodObject> = Partial<
  Omit<Tool<Input, Output>, "run" | "kind" | "database">
> & { kind?: "read" | "external" };

export interface MountedTool<
  Input extends z.ZodObject = z.ZodObject,
  Output extends z.ZodObject = z.ZodObject,
> extends Tool<Input, Output> {
  /** For the fleet's own use. */
  mount: { server: McpServerOptions; tool: string; given: string[] };
}

export interface McpServer {
  /** One of the server's tools, by the server's name for it. Only those that a config lists are served. */
  tool<Input extends z.ZodObject = AnyObject, Output extends z.ZodObject = AnyObject>(
    name: string,
    options?: MountOptions<Input, Output>,
  ): Tool<Input, Output>;
}

/**
 * Declares someone else's MCP server. The tool service alone connects to it, so the ledger and approvals cover it.
 *
 * @example
 * const wiki = defineMcpServer({ name: "wiki", url: "https://wiki.example.com/mcp" });
 * const tools = [wiki.tool("search", { kind: "read" }), wiki.tool("edit_page", { approval: true })];
 */
export function defineMcpServer(server: McpServerOptions): McpServer;
export function defineMcpServer(server: McpServerOptions): {
  tool(name: string, options?: MountOptions<z.ZodObject, z.ZodObject>): Tool;
} {
  return {
    tool: (name, options = {}): MountedTool => ({
      name,
      description: `The tool ${name} of the MCP server ${server.name}`,
      kind: "external",
      input: z.looseObject({}),
      output: z.looseObject({}),
      ...options,
      mount: { server, tool: name, given: Object.keys(options) },
      run() {
        throw new Error(`${name} belongs to the MCP server ${server.name}, so only the tool service can run it`);
      },
    }),
  };
}
