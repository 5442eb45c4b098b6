import { z } from "zod";
import type { ToolInfo } from "../../sdk/client/schemas.ts";
import type { Tool } from "../../sdk/index.ts";
import type { MountedTool, Secrets } from "../../sdk/mcp-server.ts";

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

export function withoutUnset(secrets: Secrets = {}): Record<string, string> {
  const entries = Object.entries(secrets);
  return Object.fromEntries(entries.flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])));
}

const JsonObject = z.record(z.string(), z.unknown());

/**
 * `x-mcp-header` asks a client to repeat an argument in a header, and obliges the server to check that they agree.
 * The tool service reads arguments only from the body, so it must not pass the keyword on.
 */
export function withoutHeaderKeyword(schema: object): Record<string, unknown> {
  const json = JSON.stringify(schema, (key, value: unknown) => (key === "x-mcp-header" ? undefined : value));
  return JsonObject.parse(JSON.parse(json));
}
