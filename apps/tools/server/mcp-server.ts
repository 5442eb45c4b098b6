import {
  isCallToolResult,
  ProtocolError,
  ProtocolErrorCode,
  Server,
  type CallToolResult,
  type Tool,
} from "@modelcontextprotocol/server";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/server/validators/ajv";
import { z } from "zod";
import { CALL_META, CallMeta, REPLY_META, withoutHeaderKeyword, type CallReply } from "../../../shared/tools/index.ts";
import { VERSION } from "../../../shared/version.ts";
import type { Later } from "../call.ts";
import type { ServedTool, Toolbox, ToolClient } from "./toolbox.ts";

export const MAX_REQUEST_BYTES = 4 * 1024 * 1024;

const NOT_A_WORKER = "Only a worker may call for a task, and it needs the tool service's TASKFLEET_TOOLS_TOKEN";
const JsonObject = z.record(z.string(), z.unknown());

/** Makes the server for one request or one stdio session. */
export function mcpServerFactory(toolbox: Toolbox): (client: ToolClient) => Server {
  const options = { capabilities: { tools: {} }, jsonSchemaValidator: new AjvJsonSchemaValidator() };

  return (client) => {
    const server = new Server({ name: "taskfleet", version: VERSION }, options);
    server.setRequestHandler("tools/list", () => ({
      tools: toolbox.tools.filter(({ name }) => client.mayCall(name)).map(toListing),
    }));
    server.setRequestHandler("tools/call", async ({ params }) => {
      const meta = CallMeta.optional().safeParse(params._meta?.[CALL_META]);
      if (!meta.success) throw invalid(`_meta["${CALL_META}"] is malformed`);
      if (meta.data && !client.isWorker) throw invalid(NOT_A_WORKER);
      const reply = await toolbox.call(client, params.name, params.arguments ?? {}, meta.data);
      if (!meta.data && reply.status === "error" && reply.code === "unknown_tool") throw invalid(reply.message);
      const result = toResult(reply);
      const passOn = !meta.data && toolbox.tools.some(({ name, mounted }) => mounted && name === params.name);
      return passOn ? withOwnContent(result) : result;
    });
    return server;
  };
}

function toListing({ name, description, kind, idempotent, mounted, inputSchema, outputSchema }: ServedTool): Tool {
  return {
    name,
    description,
    inputSchema: { ...withoutHeaderKeyword(inputSchema), type: "object" },
    outputSchema: { ...outputSchema, type: "object" },
    annotations: {
      readOnlyHint: kind === "read",
      destructiveHint: kind !== "read",
      idempotentHint: kind === "read" || idempotent,
      openWorldHint: kind === "external" || mounted,
    },
  };
}

function invalid(message: string): ProtocolError {
  return new ProtocolError(ProtocolErrorCode.InvalidParams, message);
}

function toResult(reply: CallReply): CallToolResult {
  if (reply.status !== "ok") {
    return { isError: true, content: [{ type: "text", text: refusalText(reply) }], _meta: { [REPLY_META]: reply } };
  }
  const { output, ...rest } = reply;
  const content = [{ type: "text" as const, text: JSON.stringify(output) }];
  return { content, structuredContent: JsonObject.parse(output), _meta: { [REPLY_META]: rest } };
}

/** A mounted tool with no structured result has its blocks as its output. A client can show images and the like. */
function withOwnContent(result: CallToolResult): CallToolResult {
  const own = { ...result, content: JsonObject.safeParse(result.structuredContent).data?.content };
  return Array.isArray(own.content) && isCallToolResult(own) ? own : result;
}

/** Why a call has no result, in words for whoever made it. */
export function refusalText(reply: Exclude<CallReply, { status: "ok" }>): string {
  if (reply.status === "approval") {
    return `Waiting for approval ${reply.approvalId ?? reply.key}: ${reply.request.summary}. Repeat this call once a person has decided.`;
  }
  if (reply.status === "later" && reply.retryAfterMs !== undefined) {
    return `${reply.message}. Repeat this call in ${secondsToWait(reply)} s.`;
  }
  return reply.status === "error" && reply.comment ? `${reply.message}. Comment: ${reply.comment}` : reply.message;
}

export function secondsToWait({ retryAfterMs = 0 }: Later): number {
  return Math.max(1, Math.ceil(retryAfterMs / 1000));
}
