import type { CallToolResult, Tool as ListedTool } from "@modelcontextprotocol/client";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/server/validators/ajv";
import { z } from "zod";
import { ToolError } from "../../../sdk/index.ts";
import type { MountedTool } from "../../../sdk/mcp-server.ts";
import type { Log } from "../../../shared/log.ts";
import { asListed, withoutHeaderKeyword } from "../../../shared/tools/index.ts";
import { NoReply, reportedFailure, unavailable, type Connection } from "./connection.ts";

const JsonObject = z.record(z.string(), z.unknown());

/** Gives a mounted tool its way to the server. */
export function forwarding(tool: MountedTool, connection: Connection): MountedTool {
  return {
    ...tool,
    async run(input, { signal, idempotencyKey }) {
      const _meta = { "taskfleet/idempotencyKey": idempotencyKey };
      try {
        return outputOf(await connection.call({ name: tool.mount.tool, arguments: input, _meta }, signal));
      } catch (error) {
        throw error instanceof NoReply && tool.kind === "read" ? unavailable(error.message) : error;
      }
    },
  };
}

/** Takes the server's description and schemas. Its annotations are claims, and decide nothing here. */
export function describedBy(tool: MountedTool, listing: ListedTool[], log: Log): MountedTool {
  const listed = listing.find(({ name }) => name === tool.mount.tool);
  if (!listed) return missing(tool, listing, log);
  const { description, outputSchema } = listed;
  const inputSchema = withoutHeaderKeyword(listed.inputSchema);
  const shown = asListed(tool, {
    description: description || tool.description,
    inputSchema,
    outputSchema: outputSchema?.type === "object" ? outputSchema : { type: "object" },
  });
  return tool.mount.given.includes("input") ? shown : { ...shown, input: checked(shown.input, inputSchema) };
}

/** Checked here, so that nobody is asked to approve a call that the server would refuse. */
function checked(input: z.ZodObject, schema: Record<string, unknown>): z.ZodObject {
  let validate: (value: unknown) => { errorMessage?: string };
  try {
    validate = new AjvJsonSchemaValidator().getValidator(schema);
  } catch {
    // One schema that only its own server can read must not take away that server's tools.
    return input;
  }
  return input.superRefine((value, context) => {
    const { errorMessage } = validate(value);
    if (errorMessage) context.addIssue(errorMessage);
  });
}

/** A server that drops one tool must not stop the tool service, so only the calls to that tool fail. */
function missing(tool: MountedTool, listing: ListedTool[], log: Log): MountedTool {
  const names = listing.map(({ name }) => name).join(", ") || "none";
  const message = `The MCP server ${tool.mount.server.name} has no tool named "${tool.mount.tool}". It has: ${names}`;
  log.error(message);
  return { ...tool, run: () => Promise.reject(new ToolError(message, { code: "unknown_tool" })) };
}

function outputOf({ isError, content, structuredContent }: CallToolResult): Record<string, unknown> {
  if (!isError) {
    const structured = JsonObject.safeParse(structuredContent).data;
    // Text beside a structured result repeats it. An image or a resource does not.
    const media = content.filter(({ type }) => type !== "text");
    if (!structured || media.length === 0) return structured ?? { content };
    return { ...structured, ["content" in structured ? "_content" : "content"]: media };
  }
  const texts = content.flatMap((block) => (block.type === "text" ? [block.text] : []));
  const reason = texts.join("\n") || "The tool failed, and gave no reason";
  throw reportedFailure(reason, reason);
}
