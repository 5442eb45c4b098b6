import { ProtocolError, ProtocolErrorCode, Server } from "@modelcontextprotocol/server";
import type { CallToolResult, Tool } from "@modelcontextprotocol/server";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/server/validators/ajv";
import { z } from "zod";
import { CALL_META, CallMeta, REPLY_META, type CallReply } from "../../shared/tools/call-protocol.ts";
import { VERSION } from "../../shared/version.ts";
import type { Toolbox } from "./toolbox.ts";

const JsonObject = z.record(z.string(), z.unknown());

/** Makes the server for one request or one stdio session. Only a caller that is a worker may speak for a task. */
export function mcpServerFactory(toolbox: Toolbox): (caller: { isWorker: boolean }) => Server {
  const tools = toolbox.tools.map(({ name, description, kind, idempotent, inputSchema, outputSchema }): Tool => ({
    name,
    description,
    inputSchema: { ...inputSchema, type: "object" },
    outputSchema: { ...outputSchema, type: "object" },
    annotations: {
      readOnlyHint: kind === "read",
      destructiveHint: kind !== "read",
      idempotentHint: kind === "read" || idempotent,
      openWorldHint: kind === "external",
    },
  }));
  const options = { capabilities: { tools: {} }, jsonSchemaValidator: new AjvJsonSchemaValidator() };

  return ({ isWorker }) => {
    const server = new Server({ name: "taskfleet", version: VERSION }, options);
    server.setRequestHandler("tools/list", () => ({ tools }));
    server.setRequestHandler("tools/call", async ({ params }) => {
      const meta = CallMeta.optional().safeParse(params._meta?.[CALL_META]);
      if (!meta.success) throw invalid(`_meta["${CALL_META}"] is malformed`);
      if (meta.data && !isWorker) throw invalid("The worker's TASKFLEET_TOOLS_TOKEN is not the tool service's");
      const reply = await toolbox.call(params.name, params.arguments ?? {}, meta.data);
      if (!meta.data && reply.status === "error" && reply.code === "unknown_tool") throw invalid(reply.message);
      return toResult(reply);
    });
    return server;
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

/** Why a call has no result, in words for whoever made it. */
export function refusalText(reply: Exclude<CallReply, { status: "ok" }>): string {
  if (reply.status === "approval") {
    return `Waiting for approval ${reply.approvalId ?? reply.key}: ${reply.request.summary}. Repeat this call once a person has decided.`;
  }
  return reply.status === "error" && reply.comment ? `${reply.message}. Comment: ${reply.comment}` : reply.message;
}
