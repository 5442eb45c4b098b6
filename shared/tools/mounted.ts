import { z } from "zod";
import type { ToolInfo } from "../../sdk/client/schemas.ts";
import type { Tool } from "../../sdk/index.ts";
import type { MountedTool } from "../../sdk/mcp-server.ts";

/** What an MCP server says of one of its tools. */
export type Listing = Pick<ToolInfo, "description" | "inputSchema" | "outputSchema">;

export function isMounted(tool: Tool): tool is MountedTool {
  return "mount" in tool;
}

/** The tool as its server lists it, except where the config has said otherwise. */
export function asListed(tool: MountedTool, listing: Listing): MountedTool {
  const given = (option: keyof Tool): boolean => tool.mount.given.includes(option);
  return {
    ...tool,
    description: given("description") ? tool.description : listing.description,
    input: given("input") ? tool.input : shownAs(listing.inputSchema),
    output: given("output") ? tool.output : shownAs(listing.outputSchema),
  };
}

/** Takes any object, and gives `schema` as its JSON Schema. Turned into zod and back, a schema would lose keywords. */
function shownAs({ id: _zodsOwn, ...schema }: Record<string, unknown>): z.ZodObject {
  return z.looseObject({}).meta({ properties: undefined, additionalProperties: undefined, ...schema });
}
